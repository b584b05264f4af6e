//! A stack's settings, read from a file in any format that serde knows.
//!
//! ```
//! let text = r#"
//!     preset = "interactive"
//!
//!     [timers]
//!     idle = "30s"
//!
//!     [[routes]]
//!     model = "backup-model"
//! "#;
//! let config: tower_mend::Config = toml::from_str(text)?;
//! let layer = config.layer()?;
//! # Ok::<(), tower::BoxError>(())
//! ```
//!
//! Each field here is a key of the file, and each is optional: what is not set stays as the preset
//! has it. Times are written as `"20ms"` or `"3s"`. An unknown key is an error. A file holds no API
//! keys, only the names of the environment variables and files that do.

mod keys;
mod output;
mod replicas;
mod route;
mod sections;
// Not public: the gateway reads its own table in the same way.
#[doc(hidden)]
pub mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;

pub use self::output::OutputConfig;
pub use self::replicas::replica_origin;
pub use self::route::RouteConfig;
pub use self::sections::{
    BackoffConfig, ContinuationConfig, FallbackConfig, LimitsConfig, PriceConfig, QueueConfig,
    TimersConfig,
};
use crate::{FallbackLayer, MendLayer, Prices};

/// The settings of a [`MendLayer`]. The [module](self) has an example.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// What the other settings start from: `"new"`, `"interactive"` or `"batch"`.
    #[serde(deserialize_with = "values::name")]
    pub preset: Option<Preset>,
    /// One or more environment variables, whose keys are used in place of the caller's.
    #[serde(deserialize_with = "values::one_or_more")]
    pub key_env: Vec<String>,
    /// A file of such keys, one a line. Blank lines and those that start with `#` are left out.
    pub key_file: Option<PathBuf>,
    /// The origins of peers of the caller's server. See [`FallbackLayer::replica`].
    #[serde(deserialize_with = "values::one_or_more")]
    pub replicas: Vec<String>,
    /// Where a call goes when its own route fails, in order.
    pub routes: Vec<RouteConfig>,
    /// What one call may spend.
    pub limits: LimitsConfig,
    /// The limits of each key and model.
    pub queue: QueueConfig,
    /// How failures are retried.
    pub backoff: BackoffConfig,
    /// How long a response may be silent.
    pub timers: TimersConfig,
    /// How cut streams are continued.
    pub continuation: ContinuationConfig,
    /// Which of the model's own faults are mended.
    pub output: OutputConfig,
    /// When calls change routes.
    pub fallback: FallbackConfig,
    /// What each model's tokens cost.
    pub prices: BTreeMap<String, PriceConfig>,
}

impl Config {
    /// Builds the layer, with the keys that are now in the environment and the key files.
    ///
    /// # Errors
    ///
    /// If a variable or a file holds no key, or a route cannot be followed.
    pub fn layer(&self) -> Result<MendLayer, ConfigError> {
        let layer = self.preset.unwrap_or_default().layer();
        let layer = layer.limits(|limits| self.limits.apply(limits));
        let layer = self.backoff.apply(layer)?;
        let layer = layer.retry_after(|queue| self.queue.apply(queue));
        let layer = layer.watchdog(|watchdog| self.timers.apply(watchdog));
        let layer = layer.continuation(|continuation| self.continuation.apply(continuation));
        let layer = self.output.apply(layer)?;
        let keys = keys::keys(&self.key_env, self.key_file.as_deref())?;
        let routes = self.routes.iter().map(RouteConfig::route);
        let routes = routes.collect::<Result<Vec<_>, _>>()?;
        let origins = self.replicas.iter().map(|it| replicas::url_at(it, "/"));
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        let layer = self.fallback.apply(layer).fallback(|fallback| {
            let fallback = keys.into_iter().fold(fallback, FallbackLayer::key);
            let fallback = origins.into_iter().fold(fallback, FallbackLayer::replica);
            routes.into_iter().fold(fallback, FallbackLayer::to)
        });
        layer
            .check()
            .map_err(|invalid| ConfigError(invalid.to_string()))?;
        Ok(layer)
    }

    /// The prices, for [`Report::cost`](crate::Report::cost).
    pub fn prices(&self) -> Prices {
        let models = self.prices.iter();
        models.fold(Prices::new(), |prices, (model, price)| {
            prices.model(model, price.price())
        })
    }
}

// Leaves out `key_env`, where someone may have pasted the key itself.
tower_mend_core::opaque_debug!(
    Config,
    preset,
    routes,
    limits,
    queue,
    backoff,
    timers,
    continuation,
    output,
    fallback,
    prices
);

/// One of [`MendLayer`]'s constructors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// [`MendLayer::new`].
    #[default]
    New,
    /// [`MendLayer::interactive`].
    Interactive,
    /// [`MendLayer::batch`].
    Batch,
}

impl Preset {
    fn layer(self) -> MendLayer {
        match self {
            Self::New => MendLayer::new(),
            Self::Interactive => MendLayer::interactive(),
            Self::Batch => MendLayer::batch(),
        }
    }
}

/// Reads a preset's name, in any case.
impl FromStr for Preset {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        match name.trim().to_ascii_lowercase().as_str() {
            "new" => Ok(Self::New),
            "interactive" => Ok(Self::Interactive),
            "batch" => Ok(Self::Batch),
            _ => Err(ConfigError(
                "expected one of `new`, `interactive`, `batch`".into(),
            )),
        }
    }
}

/// Why a [`Config`] gives no layer. It names the setting, and never shows a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);
