//! Fits a request to a route that it was not written for, whether or not that takes translation.
//!
//! Each part of a request is carried, or dropped and reported in [`Drops`], or makes the route
//! [`Ineligible`]. [`leave_origin`] finds what is tied to the first provider. What a model cannot
//! take is learnt from its refusals: [`remedies`] reads one, and [`Adjustments`] edit the request.

mod adjustment;
mod answer;
mod drops;
mod history;
mod limit;
mod probe;
mod reasoning;
mod rules;
mod ties;
mod union;

use std::fmt;

pub use self::adjustment::{Adjustment, Adjustments};
pub use self::answer::ForeignAnswer;
pub use self::drops::Drops;
pub use self::probe::{likely_dialects, probe_body};
pub use self::rules::{Remedy, is_refusal, remedies};
pub use self::ties::{has_guardrail, leave_origin};
pub(crate) use self::union::{ROOT_UNION, is_union, without_root_union};
use crate::RawRequest;
use crate::json::{Patch, Value};

pub(crate) type Result<T = ()> = std::result::Result<T, Ineligible>;

/// Why a route cannot take a request. It may name a field, and quotes nothing else of the request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ineligible {
    reason: String,
    part: Option<String>,
    is_droppable: bool,
}

impl Ineligible {
    /// For a `reason` that is about no one part.
    pub fn because(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            part: None,
            is_droppable: false,
        }
    }

    /// For a part of the request that not even the user may drop.
    pub(crate) fn part(name: &str) -> Self {
        // The name may come from the caller, and goes into logs.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte);
        let is_shown = (1..=64).contains(&name.len()) && name.bytes().all(is_plain);
        let shown = if is_shown { name } else { "?" };
        Self {
            part: is_shown.then(|| name.to_owned()),
            ..Self::because(format!("`{shown}` cannot be carried"))
        }
    }

    /// For a part that the user could let go.
    pub(crate) fn unless_dropped(name: &str) -> Self {
        let mut refusal = Self::part(name);
        refusal.is_droppable = refusal.part.is_some();
        refusal
    }

    /// Adds words to the end of the reason.
    #[must_use]
    pub fn explained(mut self, more: impl fmt::Display) -> Self {
        self.reason = format!("{} {more}", self.reason);
        self
    }

    /// The name of the part that stands in the way, or else the whole reason.
    pub fn name(&self) -> &str {
        self.part.as_ref().unwrap_or(&self.reason)
    }

    /// Whether the user could allow the part with this [`name`](Self::name) to be dropped.
    pub fn is_droppable(&self) -> bool {
        self.is_droppable
    }
}

impl fmt::Display for Ineligible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Ineligible {}

/// Makes the edits that `change` asks for in the request's body, and says whether there were any.
fn edit_body(
    request: &mut RawRequest,
    change: impl for<'a> FnOnce(Value<'a>, &mut Patch<'a>),
) -> bool {
    let edited = request.tree().and_then(|tree| {
        let mut patch = Patch::new(tree.root());
        change(tree.root(), &mut patch);
        patch.finish()
    });
    let replaced = edited.map(|body| request.replace_body(body.into()));
    replaced.is_some()
}

/// The elements of the field `name`, without which there is no request.
pub(crate) fn required_list<'a>(
    value: Option<Value<'a>>,
    name: &str,
) -> Result<impl Iterator<Item = Value<'a>> + Clone + use<'a>> {
    Ok(value.ok_or_else(|| Ineligible::part(name))?.elements())
}

/// The string that the field `name` must be, still escaped.
pub(crate) fn required<'a>(value: Option<Value<'a>>, name: &str) -> Result<&'a str> {
    let missing = || Ineligible::because(format!("`{name}` is missing, or is not a string"));
    value.and_then(Value::text).ok_or_else(missing)
}
