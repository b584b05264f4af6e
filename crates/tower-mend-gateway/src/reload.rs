//! New settings for a gateway that is running.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tower::BoxError;
use tower_mend_core::call::lock;

use crate::proxy::{Access, Proxy};
use crate::settings::{Options, ProcessSettings, Settings};

/// The proxy that takes new calls. An open call keeps the one that it began with.
#[derive(Clone)]
pub(crate) struct CurrentProxy(Arc<Mutex<Arc<Proxy>>>);

impl CurrentProxy {
    pub(crate) fn new(proxy: Proxy) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(proxy))))
    }

    pub(crate) fn get(&self) -> Arc<Proxy> {
        lock(&self.0).clone()
    }

    /// Reads the files that `options` name again, and logs what came of it. The gateway listens at
    /// `address`, whatever the new settings say.
    pub(crate) fn reload(&self, options: &Options, running: &ProcessSettings, address: SocketAddr) {
        match self.replace(options, address) {
            Ok(settings) if settings.process == *running => tracing::info!("reloaded the settings"),
            Ok(_) => tracing::warn!(
                "reloaded the settings, but a change to `listen`, `admin`, `redis`, `drain`, \
                 `read_timeout`, `write_timeout` or `log_format` needs a restart"
            ),
            Err(error) => {
                tracing::error!(reason = error.to_string(), "the settings stay as they were");
            }
        }
    }

    fn replace(&self, options: &Options, address: SocketAddr) -> Result<Settings, BoxError> {
        let settings = Settings::of(options)?;
        let access = Access::of(&settings, address)?;
        let proxy = self.get().reloaded(&settings, access)?;
        *lock(&self.0) = Arc::new(proxy);
        Ok(settings)
    }
}
