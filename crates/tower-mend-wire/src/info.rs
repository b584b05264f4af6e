use std::borrow::Cow;

use http::{Extensions, HeaderMap, Uri};

use crate::{RawRequest, endpoint};

/// A request, as your routing and keying closures see it.
#[derive(Clone, Copy, Debug)]
pub struct RequestInfo<'a>(&'a RawRequest);

/// The view of `request` that users' closures get.
pub fn info(request: &RawRequest) -> RequestInfo<'_> {
    RequestInfo(request)
}

impl<'a> RequestInfo<'a> {
    /// The request's URI.
    pub fn uri(&self) -> &'a Uri {
        &self.0.head().uri
    }

    /// The request's headers.
    pub fn headers(&self) -> &'a HeaderMap {
        &self.0.head().headers
    }

    /// The request's extensions: a good place for your own label, such as a task or a tenant.
    pub fn extensions(&self) -> &'a Extensions {
        &self.0.head().extensions
    }

    /// The model that it asks for, in its URL or its body.
    pub fn model(&self) -> Option<Cow<'a, str>> {
        endpoint::model(self.0)
    }

    /// A top-level field of its body, as JSON text.
    pub fn field(&self, name: &str) -> Option<&'a str> {
        self.0.field(name)
    }
}
