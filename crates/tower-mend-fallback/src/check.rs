//! Finding a route that cannot be followed before an outage does.

use std::fmt;

use crate::route::Route;
use crate::settings::Settings;

/// A route that no request could follow. `Display` says which and why, and shows no key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidRoute {
    route: String,
    reason: String,
}

impl fmt::Display for InvalidRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} cannot be used: {}", self.route, self.reason)
    }
}

impl std::error::Error for InvalidRoute {}

pub(crate) fn check(settings: &Settings) -> Result<(), InvalidRoute> {
    check_route(&settings.own, "the pool of keys")?;
    for (number, replica) in (1..).zip(&settings.replicas) {
        if replica.scheme().is_none() || replica.path_and_query().is_some_and(|rest| rest != "/") {
            return Err(InvalidRoute {
                route: format!("replica {number}"),
                reason: "it must be a scheme and a host, like `http://HOST:PORT`".to_owned(),
            });
        }
    }
    let mut routes = settings.named_routes().into_iter();
    routes.try_for_each(|(name, _, route)| check_route(route, &name))
}

fn check_route(route: &Route, name: &str) -> Result<(), InvalidRoute> {
    let checked = route.members().iter().try_for_each(Route::check);
    checked.map_err(|reason| InvalidRoute {
        route: name.to_owned(),
        reason: reason.to_string(),
    })
}
