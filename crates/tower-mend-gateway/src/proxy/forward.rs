//! What a proxy changes in the messages that it forwards.

use std::fmt;

use http::header::{self, HeaderMap, HeaderName};
use http::request::Parts;
use http::uri::InvalidUri;
use http::{Response, Uri, Version};
use tower_mend::{Dialect, Route};
use tower_mend_wire::endpoint::{self, name_of};

/// Headers about one connection, not about the message.
const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRAILER,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
];

/// Where requests go.
#[derive(PartialEq)]
pub(super) struct BaseUrl {
    /// The origin and any path, with no slash at the end.
    base: String,
    query: Option<String>,
    /// Whether `base` has the API's version, which then replaces the one in a request's path.
    has_version: bool,
}

impl BaseUrl {
    /// With a `dialect`, the URL is that API's base, and gets its usual version if it has none.
    ///
    /// The errors never quote the URL, which may hold a key.
    pub(super) fn parse(url: &str, dialect: Option<Dialect>) -> Result<Self, &'static str> {
        const NOT_A_URL: &str =
            "its URL must be an http or https one, such as https://api.anthropic.com";
        let url: Uri = url.trim().parse().map_err(|_| NOT_A_URL)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (url.scheme_str(), url.authority())
        else {
            return Err(NOT_A_URL);
        };
        if authority.as_str().contains('@') {
            return Err("its URL cannot hold a user name or password");
        }
        let has_bad_port = authority.port().is_none() && authority.as_str() != authority.host();
        if has_bad_port || authority.host().is_empty() {
            return Err("its URL needs a host, and any port must be a number up to 65535");
        }
        let path = url.path().trim_end_matches('/');
        let unversioned = dialect.filter(|_| !path.split('/').any(is_version));
        let version = unversioned.map_or("", endpoint::usual_base);
        Ok(Self {
            base: format!("{scheme}://{authority}{path}{version}"),
            has_version: dialect.is_some(),
            query: url.query().map(str::to_owned),
        })
    }

    /// The route by which a caller's request is addressed here.
    pub(super) fn route(&self) -> Route {
        let url: Uri = self.to_string().parse().unwrap_or_default();
        match url.path().split('/').any(is_version) {
            true => Route::new().base_url(self.to_string()),
            false => Route::new().origin(url),
        }
    }

    /// Makes `head` what the upstream should get, with `path` in place of its own.
    pub(super) fn retarget(&self, head: &mut Parts, path: &str) -> Result<(), InvalidUri> {
        let first = path.split('/').nth(1);
        let first = first.filter(|it| self.has_version && is_version(it));
        let path = first.map_or(path, |version| &path[1 + version.len()..]);
        let mut url = format!("{}{path}", self.base);
        // Servers differ in which of two equal names counts, so a parameter of the upstream's
        // replaces the caller's of the same name.
        let own = self.query.iter().flat_map(|query| query.split('&'));
        let is_free = |pair: &&str| !own.clone().any(|it| name_of(it) == name_of(pair));
        let callers = endpoint::parameters(&head.uri).filter(is_free);
        for (index, pair) in callers.chain(own.clone()).enumerate() {
            url.push(if index == 0 { '?' } else { '&' });
            url.push_str(pair);
        }
        head.uri = url.try_into()?;
        head.version = Version::default();
        head.extensions.clear();
        remove_hop_by_hop(&mut head.headers);
        // The client sets the upstream's own host, and the body has been read before it is sent.
        head.headers.remove(header::HOST);
        head.headers.remove(header::EXPECT);
        Ok(())
    }
}

/// The whole URL, which may hold a key.
impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.base)?;
        self.query
            .iter()
            .try_for_each(|query| write!(f, "?{query}"))
    }
}

/// Whether a segment of a path is like `v1` or `v1beta`.
fn is_version(segment: &str) -> bool {
    matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..])
}

/// The upstream's response as the caller should get it.
pub(super) fn for_caller<B>(mut response: Response<B>) -> Response<B> {
    // An HTTP/1.0 response has no chunks, so its caller could not tell a cut from the end.
    *response.version_mut() = Version::default();
    remove_hop_by_hop(response.headers_mut());
    response
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|list| list.to_str().ok());
    let named: Vec<HeaderName> = lists
        .flat_map(|list| list.split(','))
        .filter_map(|name| name.trim().parse().ok())
        .collect();
    for name in named.into_iter().chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}
