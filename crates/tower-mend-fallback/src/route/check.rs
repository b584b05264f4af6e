//! What keeps a route from being followed.

use http::Uri;
use serde_json::Value;
use tower_mend_wire::endpoint;

use super::{ApiKey, Ineligible, Route};

impl Route {
    /// Finds what would keep any request from following the route.
    pub(crate) fn check(&self) -> Result<(), Ineligible> {
        let is_absolute = |origin: &Uri| origin.scheme().is_some();
        let is_path = |path: &String| path.starts_with('/') && path.parse::<Uri>().is_ok();
        let at_path = self.path.as_deref().and_then(endpoint::dialect_at);
        let broken_rule = if let Some(rule) = self.bad_base {
            rule
        } else if !self.origin.iter().all(is_absolute) || !self.path.iter().all(is_path) {
            "a route's origin needs a scheme and a host, and its path must start with `/`"
        } else if matches!(self.model_name(), Some("" | "." | "..")) {
            // In a URL these would name another path, and no escaping prevents it.
            "a route's model may not be empty, `.` or `..`"
        } else if !self.patches.iter().all(Value::is_object) {
            "a route's patches must be JSON objects"
        } else if self.output_limit == Some(0) {
            "a route's output limit must be more than zero"
        } else if at_path.is_some() && self.own_dialect() != at_path {
            "a route's path belongs to another dialect than the one that it names"
        } else {
            return self.keys().iter().try_for_each(ApiKey::check);
        };
        Err(Ineligible::because(broken_rule))
    }
}
