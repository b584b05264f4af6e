//! The one step that decides whether a request can take a route, and in what form.

use std::borrow::Cow;

use http::header::{ACCEPT, CONTENT_TYPE, SET_COOKIE};
use http::{HeaderValue, Method, Response};
use tower_mend_core::api::{EventBody, Failure};
use tower_mend_core::request::{Affinity, Outgoing};
use tower_mend_core::service::Reply;
use tower_mend_wire::endpoint::{self, Platform, tuning};
use tower_mend_wire::fit::{
    self, Adjustment, Adjustments, Drops, ForeignAnswer, Ineligible, Remedy,
};
use tower_mend_wire::translate::{ReturnPath, Target, translate};
use tower_mend_wire::{Dialect, json};

use super::foreign::foreign_response;
use crate::route::{ApiKey, Route};

/// A request, and a route that it is to take.
pub(crate) struct Fitting<'a> {
    pub(crate) route: &'a Route,
    pub(crate) original: &'a Outgoing,
    /// The route's.
    pub(crate) dialect: Option<Dialect>,
    pub(crate) platform: Platform,
    /// That of the call's first route, where the caller's next turn will go.
    callers_platform: Platform,
    pub(crate) model: Option<Cow<'a, str>>,
    pub(crate) streaming: bool,
    /// The caller's dialect, if the route speaks another.
    pub(crate) translated_from: Option<Dialect>,
    /// Whether the route is at another origin than the call's first.
    leaves_first_origin: bool,
    /// Whether the first route applies a guardrail that this one would not.
    loses_guardrail: bool,
    /// Whether the caller wrote the request for this very server and model, so that a refusal is
    /// the caller's to hear.
    pub(crate) is_written_for_route: bool,
}

/// A request as its route takes it, but for the route's key.
pub(crate) struct Fitted {
    pub(crate) request: Outgoing,
    pub(crate) dropped: Vec<String>,
    back: Option<ReturnPath>,
}

impl<'a> Fitting<'a> {
    /// `first` is the call's first route, unless `route` is that.
    pub(crate) fn new(
        route: &'a Route,
        original: &'a Outgoing,
        first: Option<&Route>,
    ) -> Result<Self, Ineligible> {
        route.check()?;
        let (head, caller) = (original.head(), original.dialect());
        let foreign = route.foreign_dialect(caller);
        if foreign.is_some() && (caller.is_none() || head.method != Method::POST) {
            let reason = "only a request for an answer can be translated";
            return Err(Ineligible::because(reason));
        }
        let asked = endpoint::model(original);
        let is_other_model = matches!((&asked, &route.model), (Some(a), Some(b)) if a != b);
        let model = route.model_name().or(asked.as_deref());
        let leaves_model = |first: &Route| first.model_name().or(asked.as_deref()) != model;
        let has_token = |caller: Dialect| caller.format().is_resumption(original);
        if first.is_some_and(leaves_model) && caller.is_some_and(has_token) {
            let reason = "a resumption token is good only for the model that gave it";
            return Err(Ineligible::because(reason));
        }
        let is_other_server = head.uri.host().is_some() && route.leaves(&head.uri);
        let leaves = |first: &Route| {
            let [from, to] = [first, route].map(|it| it.url().unwrap_or(&head.uri));
            (from.scheme(), from.authority()) != (to.scheme(), to.authority())
        };
        // A request that fetches what the route itself has made is tied to no other.
        let leaves_first_origin =
            first.is_some_and(leaves) && original.directives.affinity != Affinity::Call;
        let is_guarded =
            |first: &Route| fit::has_guardrail(&head.headers) || fit::has_guardrail(&first.headers);
        Ok(Self {
            route,
            original,
            dialect: foreign.or(caller),
            platform: route.platform(&head.uri),
            callers_platform: first.map_or(Platform::at(&head.uri), |it| it.platform(&head.uri)),
            model: route.model_name().map(Cow::from).or(asked),
            streaming: endpoint::is_streaming(original),
            translated_from: foreign.and(caller),
            leaves_first_origin,
            loses_guardrail: leaves_first_origin
                && first.is_some_and(is_guarded)
                && !fit::has_guardrail(&route.headers),
            is_written_for_route: first.is_none()
                && !(foreign.is_some() || is_other_model || is_other_server),
        })
    }

    pub(crate) fn fit(&self, adjustments: &Adjustments) -> Result<Fitted, Ineligible> {
        self.fit_allowing(&self.route.droppable, adjustments)
    }

    /// As if the route allowed the parts in `droppable` to be dropped, and no others.
    pub(crate) fn fit_allowing(
        &self,
        droppable: &[String],
        adjustments: &Adjustments,
    ) -> Result<Fitted, Ineligible> {
        let (route, mut request) = (self.route, self.original.clone());
        let (mut drops, mut back) = (Drops::new(droppable), None);
        if self.loses_guardrail {
            drops.refuse("guardrail")?;
        }
        if let Some(dialects) = self.translated_from.zip(self.dialect) {
            back = Some(self.translate(&mut request, dialects, adjustments, &mut drops)?);
        } else if self.leaves_first_origin {
            fit::leave_origin(&mut request, self.dialect, &mut drops)?;
            // What is delivered is edited, so that is what a failure should hold.
            request.directives.remembered_above |= self.edited_dialect().is_some();
        }
        if route.has_address() {
            let no_path =
                || Ineligible::because("the request's path has no place at the route's URL");
            self.redirect(request.head_mut()).ok_or_else(no_path)?;
        }
        if request.head().method == Method::POST {
            let bad_body = "a route's model and patches need a request body that is a JSON object";
            let rewritten = self.rewrite(&mut request, adjustments, &mut drops);
            rewritten.ok_or_else(|| Ineligible::because(bad_body))?;
        }
        if !route.headers.is_empty() {
            request.head_mut().headers.extend(route.headers.clone());
        }
        let dropped = drops.into_names();
        Ok(Fitted {
            request,
            dropped,
            back,
        })
    }

    fn translate(
        &self,
        request: &mut Outgoing,
        (from, to): (Dialect, Dialect),
        adjustments: &Adjustments,
        drops: &mut Drops<'_>,
    ) -> Result<ReturnPath, Ineligible> {
        if !cfg!(feature = "translate") {
            let reason = "a route in another dialect needs the `translate` feature";
            return Err(Ineligible::because(reason));
        }
        let no_model = || Ineligible::because("neither the route nor the request names a model");
        let not_json = || Ineligible::because("the request's body is not a JSON object");
        let target = Target {
            platform: self.platform,
            callers_platform: self.callers_platform,
            streaming: self.streaming,
            output_limit: self.route.output_limit.map(u64::from),
            takes_effort: self.route.effort.is_none(),
            takes_implied_strict: !adjustments.has(&Adjustment::WithoutImpliedStrict),
            takes_stops: !adjustments.has(&Adjustment::EmulatedStops),
            ..Target::new(to, self.model.as_deref().ok_or_else(no_model)?)
        };
        let translated = translate(request.text().ok_or_else(not_json)?, from, &target, drops);
        let translated = translated.map_err(|why| match request.json() {
            Some(_) => why.explained(format_args!("(in translation to {to})")),
            None => not_json(),
        })?;
        request.replace_body(translated.body.into());
        request.directives.translated_to = Some(to);
        // What was delivered is the translation, so that is what a failure should hold.
        request.directives.remembered_above = true;
        let head = request.head_mut();
        head.extensions.insert(to);
        head.headers.remove(ACCEPT);
        head.headers
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(translated.back)
    }

    /// What the user has set on the route comes last, so that no adjustment undoes it.
    fn rewrite(
        &self,
        request: &mut Outgoing,
        adjustments: &Adjustments,
        drops: &mut Drops<'_>,
    ) -> Option<()> {
        let (route, is_translated) = (self.route, self.translated_from.is_some());
        let sets_model = match is_translated {
            true => route.path.is_some(),
            // Under a base URL the model may belong elsewhere than the caller had it.
            false => route.model.is_some() || route.base.is_some(),
        };
        if let Some(model) = self.model.as_deref().filter(|_| sets_model) {
            endpoint::set_model(request, model)?;
        }
        if let Some(dialect) = self.dialect {
            let (to, mut adjustments) = ((dialect, self.platform), adjustments.clone());
            if is_translated || route.base.is_some() {
                endpoint::set_version(request, dialect)?;
            }
            if !self.is_written_for_route {
                adjustments.add_known(to, is_translated);
            }
            adjustments.apply(request, to, drops);
            if let Some(most) = route.output_limit.filter(|_| !is_translated) {
                Adjustment::OutputLimit(most.into()).apply(request, to, &mut Drops::new(&[]));
            }
            if let Some(level) = &route.effort {
                request.rewrite(|body| Some(tuning::set_effort(body, dialect, level)))?;
            }
        }
        for patch in &route.patches {
            request.rewrite(|body| Some(json::merge(body, patch)))?;
        }
        Some(())
    }

    /// The request with the token of the route's key, if it has one.
    pub(super) fn with_key(
        &self,
        fitted: &Fitted,
        key: Option<(&ApiKey, &str)>,
    ) -> Result<Outgoing, Ineligible> {
        let mut request = fitted.request.clone();
        if let Some((key, token)) = key {
            let (callers, head) = (self.original.head(), request.head_mut());
            let header = (self.platform).key_header(self.dialect, callers, key.expires());
            endpoint::set_key(head, header.clone(), token)
                .ok_or_else(|| Ineligible::because("the key does not fit a header"))?;
            // A header of the route's own may be a second credential, for a proxy on the way.
            let own = (self.route.headers.iter()).filter(|(name, _)| **name != header);
            (head.headers).extend(own.map(|(name, value)| (name.clone(), value.clone())));
        }
        Ok(request)
    }

    /// The first adjustment that `failure` asks for and that changes the `refused` request, and the
    /// request with it.
    pub(super) fn mend(
        &self,
        failure: &Failure,
        refused: &Fitted,
        adjustments: &Adjustments,
    ) -> Option<(Remedy, Fitted)> {
        let sent = &refused.request;
        let mut remedies = fit::remedies(failure.details(), sent, self.dialect?);
        remedies.retain(|it| !self.is_written_for_route || it.adjustment.follows_from_a_move());
        failure.details().resendable.then_some(())?;
        remedies.into_iter().find_map(|remedy| {
            let mut adjustments = adjustments.clone();
            adjustments.add(remedy.adjustment.clone()).then_some(())?;
            let mended = self.fit(&adjustments).ok()?;
            let is_changed = mended.request.body() != sent.body()
                || mended.request.head().headers != sent.head().headers;
            is_changed.then_some((remedy, mended))
        })
    }

    /// `reply` without the cookies and the account of another origin. A client would send the
    /// cookies on to its own provider.
    pub(super) fn without_foreign_headers(&self, mut reply: Reply) -> Reply {
        if self.leaves_first_origin {
            let headers = match &mut reply {
                Ok(response) => response.headers_mut(),
                Err(failure) => &mut failure.details_mut().headers,
            };
            headers.remove(SET_COOKIE);
            endpoint::strip_provider_headers(headers);
        }
        reply
    }

    /// The answer's dialect, if it is from another origin and must be edited for that reason.
    fn edited_dialect(&self) -> Option<Dialect> {
        let is_needed =
            |it: &_| ForeignAnswer::is_needed(*it, self.platform, self.callers_platform);
        (self.dialect.filter(|_| self.leaves_first_origin)).filter(is_needed)
    }

    /// The route's `response` in the caller's dialect, and fit to go back to the caller's provider.
    pub(super) async fn answer(&self, fitted: Fitted, response: Response<EventBody>) -> Reply {
        let limit = self.original.call.limits().output_bytes;
        let edited = match (fitted.back, self.edited_dialect()) {
            #[cfg(feature = "translate")]
            (Some(back), _) => {
                crate::route::translated_body::translated_response(back, response, limit).await?
            }
            (_, Some(dialect)) => {
                let (from, home) = (self.platform, self.callers_platform);
                let answer = ForeignAnswer::new(self.original, dialect, from, home);
                foreign_response(answer, response).await?
            }
            (_, None) => return Ok(response),
        };
        let remember = edited.body().has_source() && !self.original.directives.remembered_above;
        let dialect = self.original.dialect().filter(|_| remember);
        Ok(edited.map(|body| body.remembered_in(dialect, limit)))
    }
}
