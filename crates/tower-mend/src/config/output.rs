//! The table of settings that mend the model's own faults.

use std::num::{NonZeroU32, NonZeroU64};

use serde::Deserialize;

use super::ConfigError;
use super::values::Set;
use crate::{ContinuationLayer, MendLayer, WatchdogLayer};

/// The `[output]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OutputConfig {
    /// See `ContinuationLayer::check_tools`, which needs the `json-schema` feature.
    pub check_tools: bool,
    /// See [`WatchdogLayer::stop_loops`].
    pub stop_loops: bool,
    /// See [`WatchdogLayer::loop_bytes`].
    pub loop_bytes: Option<NonZeroU32>,
    /// See [`ContinuationLayer::max_output`].
    pub max_output: Option<NonZeroU64>,
}

impl OutputConfig {
    pub(super) fn apply(&self, layer: MendLayer) -> Result<MendLayer, ConfigError> {
        let layer = layer.watchdog(|watchdog| {
            let watchdog = watchdog.stop_loops(self.stop_loops);
            watchdog.set_count(self.loop_bytes, WatchdogLayer::loop_bytes)
        });
        let layer = layer.continuation(|continuation| {
            continuation.set_count(self.max_output, ContinuationLayer::max_output)
        });
        match self.check_tools {
            false => Ok(layer),
            #[cfg(feature = "json-schema")]
            true => Ok(layer.continuation(|continuation| continuation.check_tools(true))),
            #[cfg(not(feature = "json-schema"))]
            true => Err(ConfigError(
                "`output.check_tools` needs tower-mend's `json-schema` feature".into(),
            )),
        }
    }
}
