//! The URLs of a server's replicas.

use http::Uri;

use super::ConfigError;

/// The origin of `replica`, which is a peer of the server at the URL `of`. A peer gets that
/// server's path and query, so its own URL may repeat them or leave them out.
#[doc(hidden)]
pub fn replica_origin(replica: &str, of: &str) -> Result<String, ConfigError> {
    let problem = |problem| ConfigError(format!("a replica's URL {problem}"));
    let (replica, of) = (parse(replica), parse(of));
    let (Some(scheme @ ("http" | "https")), Some(authority)) =
        (replica.scheme_str(), replica.authority())
    else {
        return Err(problem("must start with http:// or https://"));
    };
    let path = replica.path().trim_end_matches('/');
    let has_other_path = !path.is_empty() && path != of.path().trim_end_matches('/');
    let has_other_query = replica.query().is_some_and(|it| Some(it) != of.query());
    if has_other_path || has_other_query || authority.as_str().contains('@') {
        return Err(problem(
            "may differ from its peer's only in scheme, host and port",
        ));
    }
    Ok(format!("{scheme}://{authority}"))
}

/// The URL `of`, at `replica`.
pub(super) fn url_at(replica: &str, of: &str) -> Result<Uri, ConfigError> {
    let mut parts = parse(&replica_origin(replica, of)?).into_parts();
    parts.path_and_query = parse(of).path_and_query().cloned();
    Ok(Uri::from_parts(parts).unwrap_or_default())
}

/// Text that is no URL gives `/`, which has no scheme.
fn parse(url: &str) -> Uri {
    url.trim().parse().unwrap_or_default()
}
