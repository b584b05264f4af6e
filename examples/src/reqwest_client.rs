//! The reqwest client beneath the examples' stacks.

use reqwest::redirect::Policy;

/// A reqwest client that follows no redirects.
pub fn reqwest_client() -> reqwest::Result<reqwest::Client> {
    // The examples build rustls with ring. With reqwest's default features, leave this out.
    _ = crate::client::crypto_provider().install_default();
    reqwest::Client::builder().redirect(Policy::none()).build()
}
