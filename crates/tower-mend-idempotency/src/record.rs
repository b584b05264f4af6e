//! What the ledger keeps for one key, and its stored form.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fingerprint::hex;
use crate::{Entry, Error, ErrorKind};

const VERSION: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u64,
    /// Who wrote the record. A run never writes over a record that is not its own.
    pub(crate) run: RunId,
    pub(crate) fingerprint: String,
    pub(crate) state: State,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum State {
    /// The owner's own lease is stored, so that replicas need not agree on the setting.
    /// `renewals` makes each renewal a change, which defeats a swap that raced with it.
    Running {
        lease_ms: u64,
        renewals: u64,
    },
    Unknown,
    /// `result` is JSON text, or `None` if it could not be kept.
    Done {
        result: Option<String>,
    },
}

impl Record {
    pub(crate) fn new(run: RunId, fingerprint: String, state: State) -> Self {
        Self {
            version: VERSION,
            run,
            fingerprint,
            state,
        }
    }

    /// Reads a record as it stands now: a run whose lease has lapsed is unknown.
    pub(crate) fn decode(entry: &Entry) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        // Serde's message may quote the stored result, so it is dropped.
        let damaged = |_| Error::new(ErrorKind::Format, "the record for this key is damaged");

        let Versioned { version } = serde_json::from_str(entry.record()).map_err(damaged)?;
        if version != VERSION {
            return Err(Error::later_version("the record for this key", version));
        }
        let mut record: Self = serde_json::from_str(entry.record()).map_err(damaged)?;
        if matches!(record.state, State::Running { lease_ms, .. } if entry.age() > Duration::from_millis(lease_ms))
        {
            record.state = State::Unknown;
        }
        Ok(record)
    }

    pub(crate) fn encode(&self) -> Result<String, Error> {
        serde_json::to_string(self).map_err(Error::store)
    }
}

/// 128 bits from the operating system, so that no two runs anywhere share one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunId(String);

impl RunId {
    pub(crate) fn random() -> Result<Self, Error> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(Error::store)?;
        Ok(Self(hex(&bytes)))
    }
}
