//! What the stack makes of a real model's answers.
//!
//! `TOWER_MEND_MODEL_URL` names a running llama-server, such as `http://127.0.0.1:8080`, and
//! `TOWER_MEND_MODEL_CACHE` a folder that keeps its replies. Arguments name the parts to run; with
//! none, all do. Every join is printed, so that a reader can check how it was judged.

mod cuts;
mod joins;
mod limits;
mod loops;
mod model;
mod tools;

use tower::BoxError;

use crate::model::{Model, View};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let model = Model::from_env()?;
    let parts = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let parts: Vec<_> = parts.collect();
    let runs = |part: &str| parts.is_empty() || parts.iter().any(|named| named == part);
    for (view, name) in [(View::Hidden, "hidden"), (View::Plain, "plain")] {
        if runs(&format!("cuts-{name}")) {
            cuts::measure(&model, view).await?;
        }
        if runs(&format!("limits-{name}")) {
            limits::measure(&model, view).await?;
        }
    }
    if runs("tools") {
        tools::measure(&model).await?;
    }
    if runs("loops") {
        loops::measure(&model).await?;
    }
    Ok(())
}
