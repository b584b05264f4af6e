//! The edits that a route may need. Each leaves the question as it was.

use std::collections::{BTreeSet, VecDeque};

use http::HeaderName;

use super::union::{ROOT_UNION, flatten_tools};
use super::{Drops, edit_body, history, limit, reasoning};
use crate::endpoint::Platform;
use crate::json::{Patch, Raw, Value};
use crate::translate::ids::digest;
use crate::{Dialect, RawRequest};

const BETAS: HeaderName = HeaderName::from_static("anthropic-beta");

/// How many edits one set holds, and how many conversations' foreign reasoning.
const MOST_EDITS: usize = 32;
const MOST_CONVERSATIONS: usize = 256;

/// One edit to a request that is in its route's dialect. They are made in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adjustment {
    /// Lowers the output limit to the most that the model writes.
    OutputLimit(u64),
    /// Lowers the output limit to what the model's context window has left beside one prompt.
    RoomInWindow(u64),
    /// Gives a top-level field its other name.
    Rename(&'static str, &'static str),
    /// Leaves out a hint.
    Without(&'static str),
    /// Leaves out these of Anthropic's betas.
    WithoutBetas(Vec<String>),
    /// Leaves out the reasoning effort, if it is the one with this digest.
    WithoutEffort(u64),
    /// Leaves out Anthropic's `thinking`, if it is of the type with this digest.
    WithoutThinking(u64),
    /// Leaves Anthropic's `thinking` out of one request, whose tool loop began without thinking.
    WithoutThinkingOnce,
    /// Turns reasoning off in a Chat request that has tools.
    NoEffortWithTools,
    /// Has translation leave out `strict` where the caller's dialect only implied it.
    WithoutImpliedStrict,
    /// Has translation end the answer at its stop strings, and not tell the target of them.
    EmulatedStops,
    /// Makes one object of the alternatives at the root of a tool's schema.
    WithoutRootUnions,
    /// Leaves out the reasoning up to the piece with this digest.
    WithoutReasoningUpTo(u64),
    /// Leaves out the `reasoning` of Chat messages.
    WithoutPastReasoning,
    /// Gives Gemini's calls a placeholder where they need a signature.
    SignedCalls,
    /// Gives the assistant's Chat messages a blank `reasoning_content`.
    BlankReasoning,
    /// Gives calls ids of nine letters and digits.
    ShortCallIds,
    /// Leaves out the ids of Gemini's calls.
    WithoutCallIds,
    /// Moves instructions to the front.
    OneSystemTurn,
    /// Turns system messages into the user's.
    NoSystemTurn,
    /// Joins the user's consecutive messages.
    JoinedUserTurns,
    /// Puts a message of the assistant's between a tool's result and the user's next message.
    AssistantAfterTool,
}

impl Adjustment {
    /// Whether it mends what an earlier move to another route has left in the conversation. Only
    /// such edits are made on the route that the request was written for.
    pub fn follows_from_a_move(&self) -> bool {
        matches!(
            self,
            Self::WithoutReasoningUpTo(_)
                | Self::WithoutThinkingOnce
                | Self::SignedCalls
                | Self::BlankReasoning
                | Self::Without("reasoning_content")
                | Self::WithoutPastReasoning
                | Self::ShortCallIds
                | Self::WithoutCallIds
        )
    }

    /// The name that reports it, unless nothing is lost by it.
    fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::OutputLimit(_) | Self::RoomInWindow(_) => "output_limit",
            Self::Without(hint) => hint,
            Self::WithoutBetas(_) => "anthropic-beta",
            Self::WithoutEffort(_) | Self::NoEffortWithTools => "effort",
            Self::WithoutThinking(_) | Self::WithoutThinkingOnce => "thinking",
            Self::WithoutRootUnions => ROOT_UNION,
            Self::WithoutReasoningUpTo(_) | Self::WithoutPastReasoning => "reasoning",
            Self::ShortCallIds | Self::WithoutCallIds => "call_ids",
            Self::OneSystemTurn | Self::NoSystemTurn => "system.position",
            Self::JoinedUserTurns | Self::AssistantAfterTool => "turn_order",
            Self::Rename(..) | Self::WithoutImpliedStrict | Self::EmulatedStops => return None,
            Self::SignedCalls | Self::BlankReasoning => return None,
        })
    }

    /// Makes the edit, if the request has what it applies to.
    pub fn apply(&self, request: &mut RawRequest, to: (Dialect, Platform), drops: &mut Drops<'_>) {
        let is_changed = match self {
            Self::WithoutBetas(refused) => remove_betas(request, refused),
            _ => edit_body(request, |body, patch| self.edit(body, to, patch)),
        };
        if let Some(name) = self.name().filter(|_| is_changed) {
            drops.add(name);
        }
    }

    fn edit<'a>(&self, body: Value<'a>, to: (Dialect, Platform), patch: &mut Patch<'a>) {
        let (dialect, platform) = to;
        let mut remove = |values: Vec<_>| values.into_iter().for_each(|it| patch.remove(it));
        match *self {
            Self::OutputLimit(most) | Self::RoomInWindow(most) => limit::lower(body, most, patch),
            Self::Rename(old, new) => {
                if let Some(value) = body.get(old) {
                    patch.remove(value);
                    patch.set(body, new, Raw(value.json()));
                }
            }
            Self::Without(hint) => remove(hints(body, hint)),
            Self::WithoutPastReasoning => remove(body.find("messages.reasoning")),
            Self::WithoutEffort(level) if effort(body) == Some(level) => remove(efforts(body)),
            Self::WithoutThinking(kind) if thinking(body) != Some(kind) => {}
            Self::WithoutThinking(_) | Self::WithoutThinkingOnce => {
                // `context_management` may ask to clear thinking, which Anthropic refuses if that
                // is off.
                remove([body.find("thinking"), body.find("context_management")].concat());
            }
            Self::NoEffortWithTools => {
                if body.list("tools").next().is_some() && body.word("reasoning_effort") != "none" {
                    patch.set(body, "reasoning_effort", "none");
                }
            }
            Self::WithoutRootUnions => flatten_tools(body, patch),
            Self::SignedCalls => reasoning::sign_calls(body, platform, patch),
            Self::BlankReasoning => history::add_blank_reasoning(body, patch),
            Self::ShortCallIds => history::shorten_ids(body, dialect, patch),
            Self::WithoutCallIds => history::remove_ids(body, patch),
            Self::OneSystemTurn => history::hoist_system_turns(body, dialect, patch),
            Self::NoSystemTurn => history::system_as_user(body, patch),
            Self::JoinedUserTurns => history::join_user_turns(body, patch),
            Self::AssistantAfterTool => history::answer_tools(body, patch),
            Self::WithoutEffort(_) => {}
            // These are made elsewhere: in the headers, in translation, and all in one pass.
            Self::WithoutBetas(_) | Self::WithoutReasoningUpTo(_) => {}
            Self::WithoutImpliedStrict | Self::EmulatedStops => {}
        }
    }
}

/// All that one route is known to need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adjustments {
    edits: BTreeSet<Adjustment>,
    /// One digest for each conversation, the oldest first. They are applied in one pass.
    foreign_reasoning: VecDeque<u64>,
}

impl Adjustments {
    /// Adds one, and says whether it is new and there was room for it.
    pub fn add(&mut self, adjustment: Adjustment) -> bool {
        let Adjustment::WithoutReasoningUpTo(last) = adjustment else {
            return self.edits.len() < MOST_EDITS && self.edits.insert(adjustment);
        };
        if self.foreign_reasoning.contains(&last) {
            return false;
        }
        if self.foreign_reasoning.len() == MOST_CONVERSATIONS {
            self.foreign_reasoning.pop_front();
        }
        self.foreign_reasoning.push_back(last);
        true
    }

    /// Adds what a platform needs of a request that was written for somewhere else, so that not
    /// even the first call is refused.
    pub fn add_known(&mut self, to: (Dialect, Platform), is_translated: bool) {
        if to == (Dialect::Chat, Platform::Mistral) {
            self.add(Adjustment::ShortCallIds);
        }
        if to == (Dialect::Gemini, Platform::Vertex) {
            self.add(Adjustment::WithoutCallIds);
        }
        // A translation has the placeholders already.
        if to.0 == Dialect::Gemini && !is_translated {
            self.add(Adjustment::SignedCalls);
        }
    }

    /// Whether `adjustment` is among the edits.
    pub fn has(&self, adjustment: &Adjustment) -> bool {
        self.edits.contains(adjustment)
    }

    /// Makes all the edits that apply to `request`.
    pub fn apply(&self, request: &mut RawRequest, to: (Dialect, Platform), drops: &mut Drops<'_>) {
        if *self == Self::default() || to.0.format().is_resumption(request) {
            return;
        }
        let is_foreign = |it| self.foreign_reasoning.contains(&it);
        if !self.foreign_reasoning.is_empty()
            && edit_body(request, |body, patch| {
                reasoning::remove_foreign(body, to, is_foreign, patch)
            })
        {
            drops.add("reasoning");
        }
        self.edits
            .iter()
            .for_each(|it| it.apply(request, to, drops));
    }
}

/// Wherever `body` has the hint `name`.
pub(super) fn hints<'a>(body: Value<'a>, name: &str) -> Vec<Value<'a>> {
    let paths = "generationConfig thinking text system tools input messages messages.content";
    let inner = paths.split(' ').flat_map(|path| body.find(path));
    let holders = inner.flat_map(Value::elements).chain([body]);
    holders.flat_map(|holder| holder.named(name)).collect()
}

fn efforts(body: Value<'_>) -> Vec<Value<'_>> {
    let paths = [
        "reasoning_effort",
        "reasoning",
        "output_config.effort",
        "messages.output_config",
        "generationConfig.thinkingConfig",
    ];
    paths.into_iter().flat_map(|path| body.find(path)).collect()
}

/// A digest of the effort that `body` asks for. A model that refuses one level may take another.
pub(super) fn effort(body: Value<'_>) -> Option<u64> {
    efforts(body).first().map(|it| digest([it.json()]))
}

pub(super) fn thinking(body: Value<'_>) -> Option<u64> {
    body.get("thinking").map(|it| digest([it.kind()]))
}

pub(super) fn betas(request: &RawRequest) -> Vec<&str> {
    let lines = request.head().headers.get_all(BETAS).iter();
    let lines = lines.filter_map(|line| line.to_str().ok());
    (lines.flat_map(|line| line.split(',')).map(str::trim)).collect()
}

/// Says whether the request had any of them.
fn remove_betas(request: &mut RawRequest, refused: &[String]) -> bool {
    let is_refused = |beta: &&str| refused.iter().any(|it| it == beta);
    let (gone, kept): (Vec<_>, Vec<_>) = betas(request).into_iter().partition(is_refused);
    if gone.is_empty() {
        return false;
    }
    let kept = Some(kept.join(",")).filter(|kept| !kept.is_empty());
    let headers = &mut request.head_mut().headers;
    match kept.and_then(|kept| kept.try_into().ok()) {
        Some(kept) => headers.insert(BETAS, kept),
        None => headers.remove(BETAS),
    };
    true
}
