//! What keeps a route from being followed.

use http::Uri;
use serde_json::Value;
use tower_mend_wire::endpoint;

use super::{ApiKey, Ineligible, Route};

impl Route {
    /// Finds what would keep any request from following the route.
    pub(crate) fn check(&self) -> Result<(), Ineligible> {
        let require =
            |holds: bool, rule| holds.then_some(()).ok_or_else(|| Ineligible::because(rule));
        self.bad_base.map_or(Ok(()), |rule| require(false, rule))?;
        let is_absolute = |origin: &Uri| origin.scheme().is_some();
        let is_path = |path: &String| path.starts_with('/') && path.parse::<Uri>().is_ok();
        require(
            self.origin.iter().all(is_absolute) && self.path.iter().all(is_path),
            "a route's origin needs a scheme and a host, and its path must start with `/`",
        )?;
        // In a URL these would name another path, and no escaping prevents it.
        require(
            !matches!(self.model_name(), Some("" | "." | "..")),
            "a route's model may not be empty, `.` or `..`",
        )?;
        require(
            self.patches.iter().all(Value::is_object),
            "a route's patches must be JSON objects",
        )?;
        require(
            self.output_limit != Some(0),
            "a route's output limit must be more than zero",
        )?;
        let at_path = self.path.as_deref().and_then(endpoint::dialect_at);
        require(
            at_path.is_none() || self.own_dialect() == at_path,
            "a route's path belongs to another dialect than the one that it names",
        )?;
        self.keys().iter().try_for_each(ApiKey::check)
    }
}
