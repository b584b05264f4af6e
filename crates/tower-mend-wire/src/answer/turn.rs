use serde::{Deserialize, Serialize};

use crate::json;

/// The assistant's turn in an answer that ended well, as a later request wants it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WholeTurn {
    /// The dialect that it is in.
    pub dialect: String,
    /// A JSON array of the elements that it adds to a conversation.
    pub messages: String,
    /// The id of the provider's container that its code ran in.
    #[serde(default)]
    pub container: Option<String>,
}

impl WholeTurn {
    /// A turn of these elements, which are JSON text.
    pub(crate) fn of<T: AsRef<str>>(messages: impl IntoIterator<Item = T>) -> Self {
        Self {
            messages: json::array(messages),
            ..Self::default()
        }
    }
}

/// An answer's turn, which has no say in whether two answers are equal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct KeptTurn(pub(super) Option<Box<WholeTurn>>);

impl KeptTurn {
    pub(super) fn is_absent(&self) -> bool {
        self.0.is_none()
    }
}

impl PartialEq for KeptTurn {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for KeptTurn {}
