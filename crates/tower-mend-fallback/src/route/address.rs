//! Pointing a request at a route: its URL, and what may go along.

use http::header::HOST;
use http::request::Parts;
use http::{Method, Uri};
use tower_mend_wire::Dialect;
use tower_mend_wire::endpoint::{self, Platform};

use super::Route;

/// What a route's URL depends on.
pub(super) struct Destination<'a> {
    pub(super) dialect: Option<Dialect>,
    pub(super) is_translated: bool,
    pub(super) model: Option<&'a str>,
    pub(super) streaming: bool,
}

impl Route {
    pub(super) fn platform(&self, callers: &Uri) -> Platform {
        // An origin alone keeps the caller's path, and so that path's platform.
        let own = self.base.as_ref().or(self.origin.as_ref());
        match Platform::at(own.unwrap_or(callers)) {
            Platform::Other if self.base.is_none() && self.path.is_none() => {
                Platform::at(&callers.path().parse().unwrap_or_default())
            }
            platform => platform,
        }
    }

    /// Whether the route leaves the origin that the caller's credentials are for.
    pub(crate) fn leaves(&self, callers: &Uri) -> bool {
        self.url().is_some_and(|url| {
            url.authority() != callers.authority()
                || callers.scheme().is_some_and(|s| Some(s) != url.scheme())
        })
    }

    pub(super) fn redirect(&self, head: &mut Parts, to: &Destination<'_>) -> Option<()> {
        let path = self.path_for(head, to)?;
        let leaves = self.leaves(&head.uri);
        if leaves {
            endpoint::strip_credentials(head)?;
        } else if let Some(key) = endpoint::key_of(head).filter(|_| to.is_translated) {
            // One server speaks both dialects, and each has its own place for the key.
            let header = self.platform(&head.uri).key_header(to.dialect, head, false);
            endpoint::set_key(head, header, &key)?;
        }
        if to.is_translated {
            endpoint::strip_provider_headers(&mut head.headers);
        }
        if self.url().is_some() {
            head.headers.remove(HOST);
        }
        let urls = self.base.iter().chain(&self.origin);
        let own: Vec<_> = urls.flat_map(endpoint::parameters).collect();
        let goes_along = |pair: &&str| {
            let name = endpoint::name_of(pair);
            // A base URL has its own version.
            let is_outdated = name == "api-version" && leaves && self.base.is_some();
            let is_replaced = own.iter().any(|own| endpoint::name_of(own) == name);
            !(to.is_translated || is_outdated || is_replaced)
        };
        let callers = endpoint::parameters(&head.uri).filter(goes_along);
        let query = callers.chain(own.iter().copied());
        let prefix = self.origin.as_ref().map_or("", Uri::path);
        let path = [prefix.trim_end_matches('/'), &path].concat();
        head.uri = endpoint::with_target(self.url().unwrap_or(&head.uri), &path, query)?;
        match to.dialect {
            Some(dialect) if to.is_translated || self.base.is_some() => {
                endpoint::set_streaming(head, dialect, to.streaming)
            }
            _ => Some(()),
        }
    }

    fn path_for(&self, head: &Parts, to: &Destination<'_>) -> Option<String> {
        let callers = head.uri.path();
        let beneath = |base: &str| {
            let platform = self.platform(&head.uri);
            Some(platform.path(
                base,
                to.dialect?,
                to.model.unwrap_or_default(),
                to.streaming,
            ))
        };
        let path = match (&self.path, &self.base, &self.origin) {
            (Some(path), ..) => path.clone(),
            (None, Some(base), _) => beneath(base.path())?,
            _ if !to.is_translated => return Some(callers.to_owned()),
            (None, None, Some(_)) => beneath(endpoint::usual_base(to.dialect?))?,
            (None, None, None) => beneath(&endpoint::sibling_base(callers, to.dialect?))?,
        };
        if head.method == Method::GET {
            // A generation is fetched from beneath the path that began it.
            return Some([&path, callers.rsplit('/').next()?].join("/"));
        }
        Some(path)
    }
}
