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
    Call,
}

/// An answer in one dialect. Its tool calls differ from one attempt to the next.
#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) api: Api,
    pub(crate) runs_out: bool,
    parts: Vec<Part>,
    delta_size: usize,
    pace: Duration,
}

impl Script {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let (api, mut parts) = (rng.pick(Api::ALL), Vec::new());
        if rng.one_in(3) {
            parts.push(Part::Reasoning {
                signed: rng.random::<bool>() || api == Api::Anthropic,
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
        parts.extend(vec![Part::Call; calls]);
        Self {
            api,
            runs_out: calls == 0 && rng.one_in(16),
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
    pub(crate) fn answer(&self, attempt: usize) -> Answer {
        let finish = if self.runs_out {
            Finish::Length
        } else {
            Finish::Stop
        };
        let answer = Answer::new()
            .finish(finish)
            .delta_size(self.delta_size)
            .pace(self.pace);
        let thought = "First I should think about what is being asked.";
        self.parts
            .iter()
            .enumerate()
            .fold(answer, |answer, (index, part)| match part {
                Part::Text { text, cited: false } => answer.text(text),
                Part::Text { text, cited: true } => answer.text(text).cite(source(index)),
                Part::Reasoning { signed: true } => answer.reasoning(thought),
                Part::Reasoning { signed: false } => answer.unsigned_reasoning(thought),
                Part::Search => answer.search(format!("query {index}")),
                Part::Mcp => answer.mcp_call("send", format!(r#"{{"part":{index}}}"#), "sent"),
                Part::Call => {
                    answer.tool_call(format!("{CLIENT_TOOL}_{index}"), arguments(attempt))
                }
            })
    }

    /// The message of a healthy first attempt, with no layer in the way.
    pub(crate) async fn message(&self) -> Message {
        let provider = Provider::new(self.answer(0).pace(Duration::ZERO));
        let response = provider
            .oneshot(self.api.streaming_request("Hi"))
            .await
            .unwrap();
        strict::read(self.api, &response.collect().await.unwrap().to_bytes()).unwrap()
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
