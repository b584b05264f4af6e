//! What the manual says of whole stacks: other people's layers in them, and what they store.

mod foreign;
mod guide;
mod hand_built;
mod order;
mod own_policy;
mod stored;
mod testing_page;

const TEXT: &str = "Tides rise because the Moon pulls harder on the near side of the Earth than \
                    on the far side.";

#[test]
fn the_testing_page_shows_the_test_that_runs_here() {
    let page = include_str!("../../../docs/testing.md");
    assert!(page.contains(include_str!("testing_page.rs")));
}

#[test]
fn the_guide_shows_only_code_that_is_compiled_here() {
    let squeezed = |code: &str| code.split_whitespace().collect::<String>();
    let compiled = squeezed(include_str!("guide.rs"));
    let blocks: Vec<_> = include_str!("../../../docs/guide.md")
        .split("```rust")
        .skip(1)
        .collect();
    assert!(blocks.len() >= 6);
    for block in blocks {
        let (code, _) = block.split_once("```").unwrap();
        assert!(compiled.contains(&squeezed(code)), "{code}");
    }
}
