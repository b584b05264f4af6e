//! A reverse proxy that mends LLM API calls, for clients in any language.
//!
//! The `tower-mend-gateway` program is this library behind its flags. In a program of your own,
//! run it on loopback for a client that takes only a URL:
//!
//! ```
//! use tower_mend::MendLayer;
//! use tower_mend_gateway::Gateway;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tower::BoxError> {
//! let gateway = Gateway::loopback("https://api.anthropic.com", MendLayer::new()).await?;
//! let base_url = format!("http://{}", gateway.address());
//! tokio::spawn(gateway.serve());
//! # Ok(())
//! # }
//! ```
//!
//! Or mount it in axum with [`router`].

mod admin;
mod gateway;
mod program;
mod proxy;
mod reload;
mod server;
mod settings;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use http::Version;
use tower::BoxError;
use tower_mend::MendLayer;

pub use self::gateway::Gateway;
#[doc(hidden)]
pub use self::program::main;
use self::proxy::{Access, Proxy, with_length};
#[doc(hidden)]
pub use self::settings::Options;

/// A router that sends every request to `upstream` through `layer`.
///
/// It refuses browsers' cross-site requests. If `layer` holds keys, put your own authentication
/// in front of it.
///
/// ```
/// use tower_mend::MendLayer;
///
/// let anthropic = tower_mend_gateway::router("https://api.anthropic.com", MendLayer::new())?;
/// let app = axum::Router::<()>::new().nest_service("/anthropic", anthropic);
/// # Ok::<(), tower::BoxError>(())
/// ```
///
/// # Errors
///
/// If `upstream` is no `http` or `https` URL, or one of the layer's routes cannot be followed.
pub fn router(upstream: &str, layer: MendLayer) -> Result<Router, BoxError> {
    let proxy = Proxy::single(upstream, layer, Access::NoOtherSites)?;
    let forward = |State(proxy): State<Arc<Proxy>>, request: Request| async move {
        match request.version() {
            Version::HTTP_10 => with_length(proxy.forward(request).await).await,
            _ => proxy.forward(request).await,
        }
    };
    Ok(Router::new().fallback(forward).with_state(Arc::new(proxy)))
}
