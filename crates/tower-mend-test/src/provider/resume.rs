//! How the scripted model goes on with an answer that it had begun.

use super::{
    Answer, Finish,
    answer::Block,
    format::{Entry, Format},
};

/// A shorter tail in a user turn is chance, and the turn an ordinary one.
const SHORTEST_ANCHOR: usize = 8;

/// How the model replies to a continuation.
///
/// A request is a continuation if its last assistant turn holds the start of the scripted text
/// (whitespace aside), and either ends the request (a *prefill*) or is followed by a user turn that
/// quotes a tail of it (the *anchor*). The anchor is at least 8 bytes, or the whole text. The user
/// turn may instead quote what comes next in the text, after a shorter assistant turn or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Manner {
    /// Repeats the anchor, if there is one, and goes on with the rest.
    #[default]
    Obeys,
    /// Obeys, after a line that ends in a colon.
    LeadIn,
    /// Obeys, after fresh signed reasoning.
    ThinksFirst,
    /// Repeats all the text so far and goes on, as a server that echoes a prefill does.
    Echoes,
    /// Repeats the anchor, or the prefill, and stops.
    EchoesAndStops,
    /// Gives the whole answer again, with its reasoning and tools.
    Restarts,
    /// Starts again, and halfway through the text so far says something else.
    Diverges,
    /// Says something unrelated.
    OffTopic,
    /// Refuses.
    Refuses,
    /// Obeys, with the anchor in quotation marks.
    Quotes,
    /// Obeys, after an apology.
    Apologizes,
    /// Obeys, after a `<think>` block in its text.
    ThinksInText,
    /// Obeys, with an ellipsis on each side of the anchor.
    Ellipses,
    /// Repeats the anchor twice, and goes on.
    EchoesTwice,
    /// Repeats the anchor in a code fence, and stops.
    FencesAndStops,
    /// Repeats the whole user turn that asks for the rest, and stops.
    ParrotsAndStops,
    /// Runs a new search, and gives another answer.
    SearchesAgain,
    /// Makes the answer's tool calls with no text, or obeys if it has none.
    CallsAtOnce,
    /// Repeats the anchor, adds a full stop, and stops.
    ClosesAndStops,
    /// Repeats the anchor, announces the rest, and then gives it.
    EchoesAndTalks,
    /// Repeats the anchor, and says that it cannot go on.
    EchoesAndDeclines,
}

/// How far into an answer a request says that the model had got.
pub(super) struct Resumption {
    /// The scripted text that the assistant turn covers.
    said: String,
    anchor: Option<String>,
    question: String,
    reasonings: usize,
    tool_results: usize,
}

impl Resumption {
    pub(super) fn find(entries: &[Entry<'_>], answer: &Answer) -> Option<Self> {
        // A system turn may close the conversation.
        let entries = match entries {
            [earlier @ .., Entry::User(_), Entry::Other] => &entries[..=earlier.len()],
            _ => entries,
        };
        let (earlier, asking) = split_run(entries, |entry| matches!(entry, Entry::User(_)));
        let (_, turn) = split_run(earlier, |entry| {
            !matches!(entry, Entry::User(_) | Entry::Other)
        });
        // A turn that has the caller's own question after it is an earlier answer.
        let turn = if asking.len() > 1 { &[] } else { turn };
        let (turn_text, mut said) = (text_of(turn), answer.whole_text());
        let question = text_of(&asking[asking.len().saturating_sub(1)..]);
        let anchor = if asking.is_empty() {
            said.truncate(covered(&said, &turn_text).filter(|_| !turn_text.trim().is_empty())?);
            None
        } else {
            let end = covered(&said, turn_text.trim_end())?;
            // The two differ when blank blocks were left out of the turn.
            let tail = [&said[..end], turn_text.trim_end()]
                .map(|text| quoted_tail(text, &question))
                .into_iter()
                .max_by_key(|tail| tail.len())?;
            let rest = said[end..].trim_start();
            let follows_question = asking.len() > 1 || !earlier.is_empty();
            let next = if follows_question {
                quoted_start(rest, &question)
            } else {
                ""
            };
            let (anchor, end, shortest) = match next.len() > tail.len() {
                true => (next, said.len() - rest.len() + next.len(), SHORTEST_ANCHOR),
                false => (tail, end, SHORTEST_ANCHOR.min(turn_text.trim().len())),
            };
            let anchor = (anchor.len() >= shortest.max(1)).then(|| anchor.to_owned())?;
            said.truncate(end);
            Some(anchor)
        };
        let count = |kind: Entry<'_>| turn.iter().filter(|entry| **entry == kind).count();
        Some(Self {
            said,
            anchor,
            question,
            reasonings: count(Entry::Reasoning),
            tool_results: count(Entry::ToolResult),
        })
    }

    pub(super) fn reply(&self, answer: &Answer, manner: Manner, format: &dyn Format) -> Answer {
        let anchor = self.anchor.as_deref().unwrap_or_default();
        let go_on = |opening: &str| (self.rest(answer, opening, format), answer.finish.clone());
        let only = |block: Block| (vec![block], Finish::Stop);
        let (blocks, finish) = match manner {
            Manner::Obeys => go_on(anchor),
            Manner::LeadIn => go_on(&format!("Picking up where I left off:\n\n{anchor}")),
            Manner::ThinksFirst => {
                let (mut blocks, finish) = go_on(anchor);
                let text = "The connection dropped, so I should carry on.".to_owned();
                blocks.insert(0, Block::Reasoning { text, signed: true });
                (blocks, finish)
            }
            Manner::Echoes => go_on(&self.said),
            Manner::EchoesAndStops => only(Block::text(self.anchor.as_ref().unwrap_or(&self.said))),
            Manner::Restarts => return answer.clone(),
            Manner::Diverges => {
                let half = self.said.trim().chars().count() / 2;
                let start: String = self.said.trim().chars().take(half).collect();
                only(Block::text(
                    start + "\u{2042} or rather, let me put that quite differently.",
                ))
            }
            Manner::OffTopic => only(Block::text("Bananas ripen faster in a closed paper bag.")),
            Manner::Refuses => only(Block::Refusal("I can't help with that.".to_owned())),
            Manner::Quotes => go_on(&format!("\"{anchor}\"")),
            Manner::Apologizes => go_on(&format!("I apologize for the interruption.\n\n{anchor}")),
            Manner::ThinksInText => go_on(&format!(
                "<think>\nI should carry on.\n</think>\n\n{anchor}"
            )),
            Manner::Ellipses => go_on(&format!("...{anchor}...")),
            Manner::EchoesTwice => go_on(&format!("{anchor}\n\n{anchor}")),
            Manner::FencesAndStops => only(Block::text(format!("```\n{anchor}\n```"))),
            Manner::ParrotsAndStops => only(Block::text(&self.question)),
            Manner::SearchesAgain => {
                let query = "the same thing again".to_owned();
                let text = Block::text("Here is what a new search has found.");
                (vec![Block::Search { query }, text], Finish::Stop)
            }
            Manner::ClosesAndStops => only(Block::text(format!("{anchor}."))),
            Manner::EchoesAndTalks => {
                go_on(&format!("{anchor}\n\nHere's the rest of the answer:\n\n"))
            }
            Manner::EchoesAndDeclines => only(Block::text(format!(
                "{anchor}\n\nI'm sorry, but I can't continue with that."
            ))),
            Manner::CallsAtOnce => {
                let (mut blocks, finish) = go_on(anchor);
                blocks.retain(|block| matches!(block, Block::Call { .. }) || !answer.calls_tools());
                (blocks, finish)
            }
        };
        Answer {
            blocks,
            finish,
            delta_size: answer.delta_size,
            pace: answer.pace,
        }
    }

    /// `opening`, then the blocks that the assistant turn does not hold.
    fn rest(&self, answer: &Answer, opening: &str, format: &dyn Format) -> Vec<Block> {
        let held = self.blocks_held(answer, format);
        let mut opening = opening.to_owned();
        let mut rest = Vec::new();
        let mut skip = self.said.len();
        for (index, block) in answer.blocks.iter().enumerate() {
            match block {
                Block::Text { text, .. } if text.len() <= skip => skip -= text.len(),
                Block::Text { text, sources } => {
                    let cited_already = skip > 0 && format.cites_before_text();
                    let sources = if cited_already {
                        Vec::new()
                    } else {
                        sources.clone()
                    };
                    let text = &text[std::mem::take(&mut skip)..];
                    if rest.is_empty() && sources.is_empty() {
                        opening.push_str(text);
                        rest.push(Block::text(std::mem::take(&mut opening)));
                    } else {
                        rest.push(Block::Text {
                            text: text.to_owned(),
                            sources,
                        });
                    }
                }
                // A call cannot be in the turn, which has no result for it.
                Block::Call { .. } => rest.push(block.clone()),
                _ if skip > 0 || index < held => {}
                _ => rest.push(block.clone()),
            }
        }
        if !opening.is_empty() {
            rest.insert(0, Block::text(opening));
        }
        rest
    }

    /// How many leading blocks the turn's reasoning and tool results account for.
    fn blocks_held(&self, answer: &Answer, format: &dyn Format) -> usize {
        let kind_of = |block: &Block| match block {
            Block::Reasoning { .. } => Some(Entry::Reasoning),
            Block::Search { .. } | Block::Mcp { .. } => Some(Entry::ToolResult),
            Block::Native(native) => format.native_entry(native),
            _ => None,
        };
        let through = |kind: Entry<'_>, count: usize| {
            let blocks = answer.blocks.iter().zip(1..);
            let ends = blocks.filter(|(block, _)| kind_of(block) == Some(kind));
            ends.take(count).last().map_or(0, |(_, end)| end)
        };
        through(Entry::Reasoning, self.reasonings)
            .max(through(Entry::ToolResult, self.tool_results))
    }
}

/// Splits off the longest run at the end in which every entry passes `test`.
fn split_run<'a, 'b>(
    entries: &'a [Entry<'b>],
    test: impl Fn(&Entry<'b>) -> bool,
) -> (&'a [Entry<'b>], &'a [Entry<'b>]) {
    let last_other = entries.iter().rposition(|entry| !test(entry));
    entries.split_at(last_other.map_or(0, |last| last + 1))
}

fn text_of(entries: &[Entry<'_>]) -> String {
    let texts = entries.iter().filter_map(|entry| match entry {
        Entry::User(text) | Entry::Assistant(text) => Some(*text),
        _ => None,
    });
    texts.collect()
}

/// How many bytes of `script` are covered by `turn`, if it is a prefix but for whitespace.
fn covered(script: &str, turn: &str) -> Option<usize> {
    if script.starts_with(turn) {
        return Some(turn.len());
    }
    let mut scripted = script.char_indices().filter(|(_, c)| !c.is_whitespace());
    turn.chars()
        .filter(|c| !c.is_whitespace())
        .try_fold(0, |_, said| {
            let (at, c) = scripted.next()?;
            (c == said).then_some(at + c.len_utf8())
        })
}

/// The longest tail of `text` that `question` contains.
fn quoted_tail<'a>(text: &'a str, question: &str) -> &'a str {
    let earliest = text.len().saturating_sub(question.len());
    let starts: Vec<_> = (earliest..=text.len())
        .filter(|at| text.is_char_boundary(*at))
        .collect();
    let first = starts.partition_point(|at| !question.contains(&text[*at..]));
    starts.get(first).map_or("", |at| &text[*at..])
}

/// The longest start of `text` that `question` sets apart: after a colon or on a line of its own,
/// and up to the end of a line.
fn quoted_start<'a>(text: &'a str, question: &str) -> &'a str {
    let quotes = question.match_indices([':', '：', '\n']).map(|(at, mark)| {
        let quote = question[at + mark.len()..].trim_start();
        let same = text
            .bytes()
            .zip(quote.bytes())
            .take_while(|(a, b)| a == b)
            .count();
        let ends_line = |end: &usize| matches!(quote.as_bytes().get(*end), None | Some(b'\n'));
        (0..=same)
            .rfind(ends_line)
            .map_or("", |end| text[..end].trim_end())
    });
    quotes.max_by_key(|quote| quote.len()).unwrap_or_default()
}
