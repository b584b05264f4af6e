//! What the scripted model says.

use std::time::Duration;

use serde_json::Value;

/// What the scripted model says: a list of blocks, in no particular dialect.
///
/// A string converts into an answer of one text block.
///
/// ```
/// use tower_mend_test::Answer;
///
/// let answer = Answer::new()
///     .reasoning("The user wants the weather.")
///     .text("Let me look that up.")
///     .tool_call("weather", r#"{"city":"Paris"}"#)
///     .delta_size(4);
/// ```
#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) blocks: Vec<Block>,
    pub(super) finish: Finish,
    pub(super) delta_size: usize,
    pub(super) pace: Duration,
}

/// Why the model stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// It was done. The dialect's reason for tool calls or a refusal is used if there are any.
    #[default]
    Stop,
    /// It reached the output limit.
    Length,
    /// A reason in the dialect's own words, such as `pause_turn` or `abort`.
    Other(String),
}

#[derive(Clone, Debug)]
pub(super) enum Block {
    Text {
        text: String,
        sources: Vec<String>,
    },
    Reasoning {
        text: String,
        signed: bool,
    },
    Call {
        name: String,
        arguments: String,
    },
    Search {
        query: String,
    },
    Mcp {
        name: String,
        arguments: String,
        result: String,
    },
    Refusal(String),
    Native(Value),
}

impl Block {
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self::Text {
            text: text.into(),
            sources: Vec::new(),
        }
    }
}

impl Answer {
    /// An answer with no blocks yet.
    pub fn new() -> Self {
        Self {
            blocks: Vec::new(),
            finish: Finish::Stop,
            delta_size: 12,
            pace: Duration::ZERO,
        }
    }

    /// Adds text.
    pub fn text(self, text: impl Into<String>) -> Self {
        self.with(Block::text(text))
    }

    /// Cites `url` for the whole of the text added last. Without text it does nothing.
    pub fn cite(mut self, url: impl Into<String>) -> Self {
        let last = self.blocks.iter_mut().rev().find_map(|block| match block {
            Block::Text { sources, .. } => Some(sources),
            _ => None,
        });
        if let Some(sources) = last {
            sources.push(url.into());
        }
        self
    }

    /// Adds signed reasoning. Chat Completions carries it as OpenRouter does.
    pub fn reasoning(self, text: impl Into<String>) -> Self {
        self.with(Block::Reasoning {
            text: text.into(),
            signed: true,
        })
    }

    /// Adds reasoning without a signature, as open-weight models send it.
    pub fn unsigned_reasoning(self, text: impl Into<String>) -> Self {
        self.with(Block::Reasoning {
            text: text.into(),
            signed: false,
        })
    }

    /// Adds a call to one of the client's tools. `arguments` is JSON text, streamed as it is.
    pub fn tool_call(self, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        self.with(Block::Call {
            name: name.into(),
            arguments: arguments.into(),
        })
    }

    /// Adds a search that the provider runs, and its result.
    ///
    /// Gemini shows it as executed code. Chat Completions does not show it.
    pub fn search(self, query: impl Into<String>) -> Self {
        self.with(Block::Search {
            query: query.into(),
        })
    }

    /// Adds a call that the provider makes to an MCP server, and its result.
    ///
    /// Gemini shows it as executed code. Chat Completions does not show it.
    pub fn mcp_call(
        self,
        name: impl Into<String>,
        arguments: impl Into<String>,
        result: impl Into<String>,
    ) -> Self {
        self.with(Block::Mcp {
            name: name.into(),
            arguments: arguments.into(),
            result: result.into(),
        })
    }

    /// Adds a refusal. Anthropic and Gemini show it in the finish reason.
    pub fn refusal(self, text: impl Into<String>) -> Self {
        self.with(Block::Refusal(text.into()))
    }

    /// Adds a block in the dialect's own JSON: an Anthropic content block, a Chat delta, a
    /// Responses output item or a Gemini part. Its ids are made fresh on each attempt.
    ///
    /// The provider accepts the signature of a thinking block added this way.
    pub fn native(self, block: Value) -> Self {
        self.with(Block::Native(block))
    }

    /// Sets why the model stops.
    pub fn finish(mut self, finish: Finish) -> Self {
        self.finish = finish;
        self
    }

    /// Sets the bytes in one delta, rounded up to a whole character. The default is 12.
    pub fn delta_size(mut self, bytes: usize) -> Self {
        self.delta_size = bytes.max(1);
        self
    }

    /// Sets the wait before each delta. The default is none.
    pub fn pace(mut self, pace: Duration) -> Self {
        self.pace = pace;
        self
    }

    fn with(mut self, block: Block) -> Self {
        self.blocks.push(block);
        self
    }

    pub(super) fn whole_text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    pub(super) fn calls_tools(&self) -> bool {
        self.blocks
            .iter()
            .any(|block| matches!(block, Block::Call { .. }))
    }

    pub(super) fn refusal_text(&self) -> Option<&str> {
        self.blocks.iter().find_map(|block| match block {
            Block::Refusal(text) => Some(text.as_str()),
            _ => None,
        })
    }
}

impl Default for Answer {
    fn default() -> Self {
        Self::new()
    }
}

impl From<&str> for Answer {
    fn from(text: &str) -> Self {
        Self::new().text(text)
    }
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self::new().text(text)
    }
}
