//! Translates a request into another dialect, and its answer back.
//!
//! One private model of a request and one of an answer sit in the middle, and each dialect is a
//! folder with a codec that reads into them and writes from them. Text is never unescaped on the
//! way: the model borrows it from the JSON, and the writers copy it.
//!
//! ```
//! use tower_mend_wire::Dialect;
//! use tower_mend_wire::translate::{Target, translate};
//!
//! let body = r#"{"max_tokens":50,"top_k":5,"messages":[{"role":"user","content":"Hi"}]}"#;
//! let request = translate(body, Dialect::Anthropic, &Target::new(Dialect::Gemini, "a-model"))?;
//! assert!(request.body.contains(r#""parts":[{"text":"Hi"}]"#));
//! assert_eq!(request.dropped, ["top_k"]);
//! # Ok::<(), tower_mend_wire::translate::Uncarried>(())
//! ```

#[macro_use]
pub(crate) mod output;

pub(crate) mod answer;
pub(crate) mod codec;
pub(crate) mod ids;
pub(crate) mod index;
pub(crate) mod openai;
pub(crate) mod request;
mod target;

use crate::Dialect;

pub use self::answer::{ReturnPath, StreamTranslator};
use self::codec::codec;
use self::index::Index;
use self::request::Losses;
pub use self::request::Uncarried;
pub use self::target::{Adjustments, Target};

/// A request in its target's dialect.
#[expect(missing_debug_implementations, reason = "holds the prompt")]
pub struct Translated {
    /// Its JSON.
    pub body: String,
    /// The names of the fields that were left out.
    pub dropped: Vec<String>,
    /// What brings its answer back into the caller's dialect.
    pub back: ReturnPath,
}

/// Translates the JSON object `body`, or says what the target cannot carry.
pub fn translate(body: &str, from: Dialect, target: &Target<'_>) -> Result<Translated, Uncarried> {
    let index = Index::new(body).ok_or_else(|| Uncarried::because("the body is not JSON"))?;
    let mut losses = Losses::new(target.droppable, from == Dialect::Gemini);
    let mut request = codec(from).read_request(index.root(), &mut losses)?;
    let (tools, ids) = request.fit(target, &mut losses)?;
    let mut out = String::with_capacity(body.len() + body.len() / 8 + 256);
    codec(target.dialect).write_request(&request, target, &mut losses, &mut out)?;
    Ok(Translated {
        body: out,
        dropped: losses.into_dropped(),
        back: ReturnPath::new(from, target, tools, ids, request.wants_usage),
    })
}
