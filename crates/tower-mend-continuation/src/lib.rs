//! Continues a broken LLM stream where it was cut, so that the caller reads one whole answer.
//!
//! A retry would send the delivered text twice. [`ContinuationLayer`] instead asks the model to
//! repeat its last words and go on, checks that repeat, and splices the rest into the same
//! response. If no reply can be proven to fit, the stream ends with a failure that has the partial
//! answer; a later process can go on from that with [`Resume`].
//!
//! ```
//! use tower::ServiceBuilder;
//! use tower_mend_classify::ClassifyLayer;
//! use tower_mend_continuation::ContinuationLayer;
//! use tower_mend_test::{Api, At, Provider, Step};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let text = "The connection breaks halfway through this sentence, and nobody notices.";
//! let provider = Provider::new(text).steps([Step::ok().reset(At::Text(40))]);
//! let client = ServiceBuilder::new()
//!     .layer(ContinuationLayer::new())
//!     .layer(ClassifyLayer::new())
//!     .service(provider);
//!
//! let response = client.send(Api::Gemini.streaming_request("Hi")).await?;
//! assert_eq!(response.into_body().whole_answer().await?.text(), text);
//! # Ok(())
//! # }
//! ```

mod body;
mod citations;
mod delivery;
mod early_stop;
mod error;
mod join;
mod layer;
mod limit;
mod plan;
mod planner;
mod probe;
mod proof;
mod provider_tools;
mod recovery;
mod request;
mod requirements;
mod resume;
mod review;
mod seam;
mod stored;
mod surrogates;
#[cfg(feature = "json-schema")]
mod tool_check;
mod unstreamed;

#[doc(inline)]
pub use tower_mend_wire::Prefill;

pub use self::layer::{Continuation, ContinuationLayer};
pub use self::resume::Resume;
