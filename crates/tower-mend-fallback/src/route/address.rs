//! Pointing a request at a route: its URL, and what may go along.

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{Method, Uri};
use tower_mend_wire::endpoint::{self, Platform};

use super::Route;
use super::send::Fitting;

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

    /// `head` with the URL and every credential of the route in its extensions. It tells one caller
    /// from another, and is never sent.
    pub(crate) fn sender_of(head: &Parts) -> Option<Parts> {
        let members = head.extensions.get::<Self>()?.members();
        let mut sender = head.clone();
        if let Some(url) = members.iter().find_map(Self::url) {
            sender.uri = url.clone();
        }
        // A token that is fetched keeps changing, so the URL that it is for stands in for it.
        let url = sender.uri.to_string();
        for member in &members {
            let keys = member.keys().iter().map(|key| key.fixed().unwrap_or(&url));
            for key in keys.filter_map(|key| key.parse().ok()) {
                sender.headers.append(AUTHORIZATION, key);
            }
            for (name, value) in &member.headers {
                sender.headers.append(name, value.clone());
            }
        }
        Some(sender)
    }

    /// The same route at a peer of its server.
    pub(crate) fn at_replica(&self, origin: &Uri) -> Self {
        let mut parts = origin.clone().into_parts();
        if let Some(own) = &self.origin {
            parts.path_and_query = own.path_and_query().cloned();
        }
        self.clone()
            .origin(Uri::from_parts(parts).unwrap_or_default())
    }

    /// Whether the route leaves the origin that the caller's credentials are for.
    pub(crate) fn leaves(&self, callers: &Uri) -> bool {
        self.url().is_some_and(|url| {
            url.authority() != callers.authority()
                || callers.scheme().is_some_and(|s| Some(s) != url.scheme())
        })
    }
}

impl Fitting<'_> {
    pub(super) fn redirect(&self, head: &mut Parts) -> Option<()> {
        let (route, is_translated) = (self.route, self.translated_from.is_some());
        let path = self.path_for(head)?;
        let leaves = route.leaves(&head.uri);
        if leaves {
            endpoint::strip_credentials(head)?;
        } else if let Some(key) = endpoint::key_of(head).filter(|_| is_translated) {
            // One server speaks both dialects, and each has its own place for the key.
            let header = self.platform.key_header(self.dialect, head, false);
            endpoint::set_key(head, header, &key)?;
        }
        if is_translated {
            endpoint::strip_provider_headers(&mut head.headers);
        }
        if route.url().is_some() {
            head.headers.remove(HOST);
        }
        let urls = route.base.iter().chain(&route.origin);
        let own: Vec<_> = urls.flat_map(endpoint::parameters).collect();
        let goes_along = |pair: &&str| {
            let name = endpoint::name_of(pair);
            // A base URL has its own version.
            let is_outdated = name == "api-version" && leaves && route.base.is_some();
            let is_replaced = own.iter().any(|own| endpoint::name_of(own) == name);
            !(is_translated || is_outdated || is_replaced)
        };
        let callers = endpoint::parameters(&head.uri).filter(goes_along);
        let query = callers.chain(own.iter().copied());
        let prefix = route.origin.as_ref().map_or("", Uri::path);
        let path = [prefix.trim_end_matches('/'), &path].concat();
        head.uri = endpoint::with_target(route.url().unwrap_or(&head.uri), &path, query)?;
        match self.dialect {
            Some(dialect) if is_translated || route.base.is_some() => {
                endpoint::set_streaming(head, dialect, self.streaming)
            }
            _ => Some(()),
        }
    }

    fn path_for(&self, head: &Parts) -> Option<String> {
        let (route, callers) = (self.route, head.uri.path());
        let model = self.model.as_deref().unwrap_or_default();
        let (platform, streaming) = (self.platform, self.streaming);
        let beneath = |base: &str| Some(platform.path(base, self.dialect?, model, streaming));
        let path = match (&route.path, &route.base, &route.origin) {
            (Some(path), ..) => path.clone(),
            (None, Some(base), _) => beneath(base.path())?,
            _ if self.translated_from.is_none() => return Some(callers.to_owned()),
            (None, None, Some(_)) => beneath(endpoint::usual_base(self.dialect?))?,
            (None, None, None) => beneath(&endpoint::sibling_base(callers, self.dialect?))?,
        };
        if head.method == Method::GET {
            // A generation is fetched from beneath the path that began it.
            return Some([&path, callers.rsplit('/').next()?].join("/"));
        }
        Some(path)
    }
}
