//! A fact as it is written in Redis. A message that a replica cannot read, it ignores.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tower_mend_core::replicas::{Fact, Spend, Topic};

const HEALTH: &str = "{tower-mend}:health";
const IDS: &str = "{tower-mend}:ids";
const SPENDING: &str = "{tower-mend}:spending";
/// Each sort of message has a stream of its own, so that a flood of one does not push out another.
pub(crate) const STREAMS: [&str; 3] = [HEALTH, IDS, SPENDING];

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Message {
    /// The replica that wrote it.
    pub(crate) from: String,
    /// The keyed hash of what it is about.
    pub(crate) name: String,
    #[serde(flatten)]
    pub(crate) payload: Payload,
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "says", rename_all = "snake_case")]
pub(crate) enum Payload {
    Paused { cause: String, ms: u64 },
    Resumed,
    Opened { cause: String, ms: u64 },
    Closed,
    Kept { cause: String, ms: u64 },
    Spent { amounts: Spend },
    Running,
}

impl Payload {
    pub(crate) fn of(topic: Topic, fact: Fact) -> Self {
        match fact {
            Fact::Unavailable(cause, left) => {
                // Rounded up, so that no replica sends early.
                let ms = u64::try_from(left.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
                let cause = cause.to_string();
                match topic {
                    Topic::Pause => Self::Paused { cause, ms },
                    Topic::Circuit => Self::Opened { cause, ms },
                    Topic::KeptId => Self::Kept { cause, ms },
                }
            }
            Fact::Available if topic == Topic::Pause => Self::Resumed,
            Fact::Available => Self::Closed,
        }
    }
}

impl Message {
    pub(crate) fn stream(&self) -> &'static str {
        match self.payload {
            Payload::Spent { .. } | Payload::Running => SPENDING,
            Payload::Kept { .. } => IDS,
            _ => HEALTH,
        }
    }

    pub(crate) fn fact(&self) -> Option<(Topic, Fact)> {
        let unavailable = |cause: &str, ms: &u64| {
            let left = Duration::from_millis(*ms);
            Some(Fact::Unavailable(cause.parse().ok()?, left))
        };
        Some(match &self.payload {
            Payload::Paused { cause, ms } => (Topic::Pause, unavailable(cause, ms)?),
            Payload::Resumed => (Topic::Pause, Fact::Available),
            Payload::Opened { cause, ms } => (Topic::Circuit, unavailable(cause, ms)?),
            Payload::Closed => (Topic::Circuit, Fact::Available),
            Payload::Kept { cause, ms } => (Topic::KeptId, unavailable(cause, ms)?),
            Payload::Spent { .. } | Payload::Running => return None,
        })
    }
}
