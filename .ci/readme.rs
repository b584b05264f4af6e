//! Runs the README's program against a scripted provider. `.ci/package` puts this beside it.

use std::process::Command;

use tower_mend_test::{At, Provider, Step};

const ANSWER: &str = "The Moon pulls harder on the near side of the Earth than on the far side.";

#[tokio::test(flavor = "multi_thread")]
async fn prints_one_answer_through_an_overload_and_a_cut() -> std::io::Result<()> {
    let provider = Provider::new(ANSWER).steps([Step::overloaded(), Step::ok().reset(At::Text(40))]);
    let server = provider.serve().await?;
    let output = Command::new(env!("CARGO_BIN_EXE_readme"))
        .env("LLM_BASE_URL", server.url() + "/v1")
        .env("LLM_KEY", "scripted-key")
        .env("LLM_MODEL", "scripted")
        .output()?;

    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stdout), ANSWER);
    let continuation = &provider.received()[2];
    assert!(continuation.is_continuation());
    assert_eq!(continuation.headers()["authorization"], "Bearer scripted-key");
    Ok(())
}
