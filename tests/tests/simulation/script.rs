//! What the model means to say.

use std::ops::Range;
use std::time::Duration;

use http_body_util::BodyExt;
use rand::RngExt;
use tests::strict::{self, Message};
use tower::ServiceExt;
use tower_mend_test::{Answer, Api, Finish, Provider};

use crate::dice::{Dice, Rng};

/// The start of every client tool's name, and of nothing else in an answer.
pub(crate) const CLIENT_TOOL: &str = "client_tool";

/// A model need not say the same thing twice.
pub(crate) const OTHER_ANSWER: &str = "Quite another answer, which is as good if it comes alone.";

/// The reasoning of a model at another origin, whose signature only that origin takes.
pub(crate) const FOREIGN_THOUGHT: &str = "Thought abroad.";

const WORDS: &[&str] = &[
    "the",
    "river",
    "of",
    "a",
    "stone",
    "bridge",
    "it's",
    "“quoted”",
    "\"plain\"",
    "naïve",
    "🙂",
    "and",
    "then",
    "slowly,",
    "north.",
    "Why?",
    "follows:\n",
    "end.\n\n",
    "...",
    "a\\b",
    "data:",
];
const CHINESE: &[&str] = &[
    "河水",
    "慢慢地",
    "流过",
    "石桥",
    "，",
    "。",
    "我们",
    "看见",
    "“北方”",
    "的",
    "山",
    "：\n",
];
const CODE: &[&str] = &[
    "    let total = total + 1;\n",
    "    if done {\n",
    "        return;\n",
    "    }\n",
    "}\n\n",
    "\tcall(\"x\");\r\n",
    "fn step() {\n",
];
const ROWS: &[&str] = &[
    "| 0 | 0 | none |\n",
    "| 0 | 0 | none |\n",
    "| 0 | 1 | none |\n",
    "- again\n",
];

#[derive(Clone, Debug)]
enum Part {
    Text { text: String, cited: bool },
    Reasoning { signed: bool },
    Search,
    Mcp,
    Call(usize),
}

/// What the model says to one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Says {
    Script,
    OtherAnswer,
    /// The script, but with calls that fit no schema, or that name no tool.
    BadArguments,
    UnknownTool,
    /// The script's text, and then a loop: in its calls' arguments if it has any.
    Loop,
    /// So many bytes of the script's text, at which it reaches its output limit.
    UpTo(usize),
}

/// An answer in one dialect. Its tool calls differ from one attempt to the next.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) api: Api,
    pub(crate) runs_out: bool,
    pub(crate) thought: &'static str,
    parts: Vec<Part>,
    delta_size: usize,
    pace: Duration,
}

impl Script {
    /// A strict Responses provider neither gives nor takes reasoning that is not encrypted.
    pub(crate) fn draw(rng: &mut Rng, api: Api, is_strict: bool) -> Self {
        let mut parts = Vec::new();
        if rng.one_in(3) {
            parts.push(Part::Reasoning {
                signed: rng.random::<bool>()
                    || api == Api::Anthropic
                    || (api == Api::Responses && is_strict),
            });
        }
        let calls = if rng.one_in(3) {
            rng.random_range(1..=2)
        } else {
            0
        };
        for _ in 0..rng.pick(&[usize::from(calls == 0), 1, 1, 2]) {
            if rng.one_in(6) {
                parts.push(rng.pick(&[Part::Search, Part::Search, Part::Mcp]));
            }
            parts.push(Part::Text {
                text: text(rng),
                cited: rng.one_in(6),
            });
        }
        parts.extend((0..calls).map(Part::Call));
        Self {
            api,
            runs_out: calls == 0 && rng.one_in(16),
            thought: "First I should think about what is being asked.",
            parts,
            delta_size: if rng.one_in(16) {
                rng.random_range(1..8)
            } else {
                rng.random_range(8..64)
            },
            pace: if rng.one_in(3) {
                rng.time(1)
            } else {
                Duration::ZERO
            },
        }
    }

    /// The answer to the request numbered `attempt`, which each tool call names at both its ends.
    pub(crate) fn answer(&self, attempt: usize, says: Says) -> Answer {
        let mut answer = Answer::new().delta_size(self.delta_size).pace(self.pace);
        let (mut tool, mut arguments, mut room) = (CLIENT_TOOL, arguments(attempt), usize::MAX);
        match says {
            Says::Script => {}
            Says::OtherAnswer => return OTHER_ANSWER.into(),
            Says::BadArguments => arguments = r#"{"place":7}"#.into(),
            Says::UnknownTool => tool = "client_tool_unknown",
            Says::Loop => arguments = format!(r#"{{"place":"{}"}}"#, endless()),
            Says::UpTo(bytes) => room = bytes,
        }
        for (index, part) in self.parts.iter().enumerate() {
            answer = match part {
                Part::Text { text, .. } if text.len() >= room => {
                    let end = (room..).find(|end| text.is_char_boundary(*end)).unwrap();
                    return answer.text(&text[..end]).finish(Finish::Length);
                }
                Part::Text { text, cited } => {
                    room -= text.len();
                    let sources = cited.then(|| source(index)).into_iter();
                    sources.fold(answer.text(text), Answer::cite)
                }
                Part::Reasoning { signed: true } => answer.reasoning(self.thought),
                Part::Reasoning { signed: false } => answer.unsigned_reasoning(self.thought),
                Part::Search => answer.search(format!("query {index}")),
                Part::Mcp => answer.mcp_call("send", format!(r#"{{"part":{index}}}"#), "sent"),
                Part::Call(number) => answer.tool_call(format!("{tool}_{number}"), &arguments),
            };
        }
        match says {
            Says::Loop if self.calls_tools() => answer.delta_size(200),
            Says::Loop => answer.text(endless()).delta_size(200),
            _ if self.runs_out => answer.finish(Finish::Length),
            _ => answer,
        }
    }

    /// The message of a healthy first attempt, with no layer in the way.
    pub(crate) async fn message(&self, streams: bool) -> Message {
        let provider = Provider::new(self.answer(0, Says::Script).pace(Duration::ZERO));
        let (request, read): (_, fn(_, &[u8]) -> _) = match streams {
            true => (self.api.streaming_request("Hi"), strict::read),
            false => (self.api.request("Hi"), strict::read_whole),
        };
        let response = provider.oneshot(request).await.unwrap();
        read(self.api, &response.collect().await.unwrap().to_bytes()).unwrap()
    }

    pub(crate) fn calls_tools(&self) -> bool {
        self.parts.iter().any(|it| matches!(it, Part::Call(_)))
    }

    pub(crate) fn runs_tools(&self) -> bool {
        (self.parts.iter()).any(|it| matches!(it, Part::Search | Part::Mcp))
    }

    /// Gemini signs its calls, with or without reasoning.
    pub(crate) fn reasons_or_signs(&self) -> bool {
        let reasons = matches!(self.parts[0], Part::Reasoning { .. });
        reasons || (self.api == Api::Gemini && self.calls_tools())
    }

    pub(crate) fn cites(&self) -> bool {
        (self.parts.iter()).any(|it| matches!(it, Part::Text { cited: true, .. }))
    }

    /// Where each text block lies in the whole text, and the source that it may cite.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (Range<usize>, String)> {
        let mut end = 0;
        self.parts
            .iter()
            .enumerate()
            .filter_map(move |(index, part)| {
                let Part::Text { text, .. } = part else {
                    return None;
                };
                end += text.len();
                Some((end - text.len()..end, source(index)))
            })
    }
}

pub(crate) fn arguments(attempt: usize) -> String {
    format!(r#"{{"attempt":{attempt},"place":"Saint-Étienne, by the river","still":{attempt}}}"#)
}

/// Half as much again as `stop_loops` lets through.
pub(crate) fn endless() -> String {
    "So it goes. ".repeat(512)
}

fn source(part: usize) -> String {
    format!("https://example.com/{part}")
}

fn text(rng: &mut Rng) -> String {
    let (pieces, most, between, around) = match rng.random_range(0u32..7) {
        0 => (CHINESE, 30, "", ["", "。"]),
        1 => (CODE, 10, "", ["```rust\n", "```\n"]),
        2 => (ROWS, 12, "", ["", ""]),
        3 => (&ROWS[..1], 12, "", ["", "That is all."]),
        _ => (WORDS, 30, " ", ["", rng.pick(&[".", ". ", ""])]),
    };
    let pieces: Vec<_> = (0..rng.random_range(1..=most))
        .map(|_| rng.pick(pieces))
        .collect();
    [around[0], &pieces.join(between), around[1]].concat()
}
