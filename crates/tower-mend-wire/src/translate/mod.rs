//! Translates a request into another dialect, and its answer back.
//!
//! One private model of a request and one of an answer sit in the middle, and each dialect is a
//! folder with a codec that reads into them and writes from them. Text is never unescaped on the
//! way: the model borrows it from the JSON, and the writers copy it.
//!
//! ```
//! use tower_mend_wire::Dialect;
//! use tower_mend_wire::fit::Drops;
//! use tower_mend_wire::translate::{Target, translate};
//!
//! let body = r#"{"max_tokens":50,"top_k":5,"messages":[{"role":"user","content":"Hi"}]}"#;
//! let (target, mut drops) = (Target::new(Dialect::Gemini, "a-model"), Drops::new(&[]));
//! let request = translate(body, Dialect::Anthropic, &target, &mut drops)?;
//! assert!(request.body.contains(r#""parts":[{"text":"Hi"}]"#));
//! assert_eq!(drops.into_names(), ["top_k"]);
//! # Ok::<(), tower_mend_wire::fit::Ineligible>(())
//! ```

pub(crate) mod answer;
pub(crate) mod codec;
pub(crate) mod ids;
pub(crate) mod openai;
pub(crate) mod request;
mod target;
#[cfg(test)]
mod tests;

use crate::Dialect;

pub use self::answer::{ReturnPath, StreamTranslator};
use self::codec::codec;
pub use self::target::Target;
use crate::fit::{Drops, Ineligible};
use crate::json::{ObjectWriter, Tree};

/// A request in its target's dialect.
#[expect(missing_debug_implementations, reason = "holds the prompt")]
pub struct Translated {
    /// Its JSON.
    pub body: String,
    /// What brings its answer back into the caller's dialect.
    pub back: ReturnPath,
}

/// Translates the JSON object `body`, or says what the target cannot carry.
///
/// Time and memory are linear in the body's size. A translation may be four times as long as the
/// body, and 1 MiB more.
pub fn translate(
    body: &str,
    from: Dialect,
    target: &Target<'_>,
    drops: &mut Drops<'_>,
) -> Result<Translated, Ineligible> {
    let (callers, targets) = (codec(from)?, codec(target.dialect)?);
    let tree = Tree::parse(body).filter(|_| body.trim_start().starts_with('{'));
    let tree = tree.ok_or_else(|| Ineligible::because("the body is not a JSON object"))?;
    drops.either_case = from == Dialect::Gemini;
    let mut request = (callers.read_request)(tree.root(), drops)?;
    request.prepare(&targets.capabilities, target, drops)?;
    let mut out = String::with_capacity(body.len() + body.len() / 8 + 256);
    (targets.write_request)(&request, target, drops, ObjectWriter::new(&mut out));
    if out.len() > body.len().saturating_mul(4).saturating_add(1 << 20) {
        return Err(Ineligible::because("it would grow more than fourfold"));
    }
    let back = ReturnPath::new(from, callers, target, request);
    Ok(Translated { body: out, back })
}
