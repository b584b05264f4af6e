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
//! Or mount it in axum 0.8 with [`router`].
//!
//! # Access
//!
//! The gateway holds keys once it has `--key-env`, `--key-file`, a secret header, or a URL whose
//! query could be a key. It then refuses browsers' cross-site requests. With neither `--token-env`
//! nor `--open`, call it as `localhost` or by IP address, since a site can point its own domain at
//! loopback. A caller with a key of its own can give the token in a `tower-mend-token` header. The
//! token is never forwarded, and neither is any `tower-mend-*` header.
//!
//! An error response is searched for the gateway's keys of 6 bytes or more, and a success for those
//! of 20 or more that the prompt does not hold. The caller gets stars in their place.
//!
//! Callers are told apart by their keys, organizations and projects. With no key, or one of under
//! 20 bytes, their cookies and login headers count too.
//!
//! # Forwarding
//!
//! Any method, path and query goes upstream. The gateway drops hop-by-hop headers, hands redirects
//! back unfollowed, and decodes gzip, deflate and Brotli. A caller that hangs up ends its upstream
//! request, unless the call is a named one. A WebSocket gets a 426, which moves Codex to HTTP at
//! once. Upstream calls follow `HttpClient`'s proxy and certificate variables, and the gateway does
//! not start if one is wrong. In front of a full gateway such as LiteLLM, turn that one's retries
//! off.
//!
//! When the gateway gives up it says `x-should-retry: false`, which the Anthropic and OpenAI SDKs
//! obey. Codex, Gemini CLI, opencode and the AI SDK retry regardless. So a request that is repeated
//! within a minute of being given up gets only one try on each route.
//!
//! # Upstreams
//!
//! In `[[gateway.upstreams]]`, a name in `models` may end with `*`, and a `prefix` is taken off the
//! path. With a `dialect`, the `url` may have the API's version or leave it out. A route with no
//! `url` has its upstream's dialect and headers. `timers` and `queue` hold what differs from the
//! file's own, and the other keys act as a route's do, for every call.
//!
//! # Load
//!
//! Each request counts twice towards `--buffer-mib`, for the copy that a fallback or a continuation
//! makes. At `--read-timeout`, a request that is still arriving gets a 408 and an idle connection
//! is closed. The gateway raises its soft limit on descriptors, and serves one call for every
//! three. Further callers wait to be accepted.
//!
//! # Operating it
//!
//! At the start, stdout has `listening on http://HOST:PORT`. On the admin port, `/healthz` gives
//! 200, or 503 once the gateway is stopping. `/status` gives, as JSON, the open circuits and pauses
//! that this replica's calls have met, and each backup's readiness.
//!
//! After SIGHUP, new calls get the new settings, and open calls, pauses and circuits carry on. The
//! addresses, `redis`, `drain`, the read and write timeouts and `log_format` need a restart. On
//! SIGTERM or Ctrl-C the gateway frees both ports for a replacement, and a second signal ends it at
//! once.
//!
//! # The log's fields
//!
//! - `call`: the call's id.
//! - `caller_request_id`, `trace_id`: from the caller's `x-request-id` and `traceparent`.
//! - `asked_for`, `answered_by`: the model in the caller's request, and those that gave content.
//! - `model`, `route`, `host`: where the last request went.
//! - `status`: the status that the caller got.
//! - `request_id`, `earlier_request_ids`: the providers' ids for the last request and for the
//!   others.
//! - `requests`: how many requests went upstream.
//! - `first_token`, `waited`, `duration`: the time from the call's arrival to its first content, in
//!   waits, and to its end.
//! - `cost`: the call's cost, if the settings have prices.
//! - `reason`: what went wrong.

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
pub use self::program::{Allocator, main};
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
