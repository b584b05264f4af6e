//! What the manual says of whole stacks: other people's layers in them, and what they store.

mod foreign;
mod order;
mod stored;
mod testing_page;

const TEXT: &str = "Tides rise because the Moon pulls harder on the near side of the Earth than \
                    on the far side.";

#[test]
fn the_testing_page_shows_the_test_that_runs_here() {
    let page = include_str!("../../../docs/testing.md");
    assert!(page.contains(include_str!("testing_page.rs")));
}
