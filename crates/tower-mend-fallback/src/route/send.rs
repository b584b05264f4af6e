//! One request's trip along a route.

use http::{HeaderName, Method};
use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{Next, Reply};
use tower_mend_wire::endpoint::{self, tuning};
use tower_mend_wire::{errors, json};

use super::address::Destination;
use super::{ApiKey, Ineligible, Route};

impl Route {
    /// Sends `request` this way, with the key at `key_index` if the route has its own. The reply is
    /// in the caller's dialect.
    pub(crate) async fn send(
        &self,
        request: Outgoing,
        key_index: usize,
        next: &Next,
    ) -> Result<Reply, Ineligible> {
        if self.is_bare() && self.model.is_none() {
            return Ok(send_mending(request, next).await);
        }
        // Boxed, so that a call on its own route holds none of this.
        Box::pin(self.send_changed(request, key_index, next)).await
    }

    async fn send_changed(
        &self,
        request: Outgoing,
        key_index: usize,
        next: &Next,
    ) -> Result<Reply, Ineligible> {
        self.check()?;
        let (caller, key) = (request.dialect(), self.keys().get(key_index));
        if let Some(own) = self.foreign_dialect(caller) {
            let unknown = || Ineligible::new("only a request for an answer can be translated");
            let caller = caller.filter(|_| request.head().method == Method::POST);
            let dialects = (caller.ok_or_else(unknown)?, own);
            return self.send_translated(request, dialects, key, next).await;
        }
        let model = endpoint::model(&request).map(String::from);
        let to = Destination {
            dialect: caller,
            is_translated: false,
            model: self.model_name().or(model.as_deref()),
            streaming: endpoint::is_streaming(&request),
        };
        self.send_to(request, &to, key, next).await
    }

    #[cfg(not(feature = "translate"))]
    async fn send_translated(
        &self,
        _: Outgoing,
        _: (Dialect, Dialect),
        _: Option<&ApiKey>,
        _: &Next,
    ) -> Result<Reply, Ineligible> {
        Err(Ineligible::new(
            "a route in another dialect needs the `translate` feature",
        ))
    }

    /// Sends a request whose body is in the route's dialect.
    pub(super) async fn send_to(
        &self,
        mut request: Outgoing,
        to: &Destination<'_>,
        key: Option<&ApiKey>,
        next: &Next,
    ) -> Result<Reply, Ineligible> {
        let head = request.head();
        let key = key.map(|key| {
            let platform = self.platform(&head.uri);
            (platform.key_header(to.dialect, head, key.expires()), key)
        });
        self.apply(&mut request, to)?;
        Ok(match key {
            Some((header, key)) => Box::pin(self.send_with(request, header, key, next)).await,
            None => send_mending(request, next).await,
        })
    }

    fn apply(&self, request: &mut Outgoing, to: &Destination<'_>) -> Result<(), Ineligible> {
        if self.has_address() {
            let no_path = || Ineligible::new("the request's path has no place at the route's URL");
            self.redirect(request.head_mut(), to).ok_or_else(no_path)?;
        }
        if !self.headers.is_empty() {
            request.head_mut().headers.extend(self.headers.clone());
        }
        if request.head().method != Method::POST {
            return Ok(());
        }
        let bad_body = "a route's model and patches need a request body that is a JSON object";
        let rewritten = self.rewrite(request, to);
        rewritten.ok_or_else(|| Ineligible::new(bad_body))
    }

    fn rewrite(&self, request: &mut Outgoing, to: &Destination<'_>) -> Option<()> {
        let sets_model = match to.is_translated {
            true => self.path.is_some(),
            // Under a base URL the model may belong elsewhere than the caller had it.
            false => self.model.is_some() || self.base.is_some(),
        };
        if let Some(model) = to.model.filter(|_| sets_model) {
            endpoint::set_model(request, model)?;
        }
        if let Some(dialect) = to.dialect {
            if to.is_translated || self.base.is_some() {
                endpoint::set_version(request, dialect)?;
            }
            if self.model.is_some() && !to.is_translated {
                tuning::fit_history(request, dialect);
            }
            if let Some(most) = self.output_limit.filter(|_| !to.is_translated) {
                request.rewrite(|body| Some(tuning::cap_output(body, dialect, most.into())))?;
            }
            if let Some(level) = &self.effort {
                request.rewrite(|body| Some(tuning::set_effort(body, dialect, level)))?;
            }
        }
        for patch in &self.patches {
            request.rewrite(|body| Some(json::merge(body, patch)))?;
        }
        Some(())
    }

    async fn send_with(
        &self,
        request: Outgoing,
        header: HeaderName,
        key: &ApiKey,
        next: &Next,
    ) -> Reply {
        let send = async |token: &str| {
            let mut request = request.clone();
            let head = request.head_mut();
            endpoint::set_key(head, header.clone(), token)
                .ok_or_else(|| Failure::new(FailureKind::Auth, "the key does not fit a header"))?;
            // A header of the route's own may be a second credential, for a proxy on the way.
            let own = self.headers.iter().filter(|(name, _)| **name != header);
            head.headers
                .extend(own.map(|(n, v)| (n.clone(), v.clone())));
            send_mending(request, next).await
        };
        let token = key.get(&request.call).await?;
        match send(&token).await {
            // The token may have run out while the call waited.
            Err(failure) if failure.kind() == FailureKind::Auth && key.expires() => {
                match key.get(&request.call).await {
                    Ok(fresh) if fresh != token => send(&fresh).await,
                    _ => Err(failure),
                }
            }
            reply => reply,
        }
    }
}

async fn send_mending(request: Outgoing, next: &Next) -> Reply {
    let failure = match next.send(request.clone()).await {
        // Another route signed the history: the one just left, or one that took an earlier turn.
        Err(failure) if errors::rejects_signature(failure.details()) => failure,
        reply => return reply,
    };
    next.send(without_signatures(request).ok_or(failure)?).await
}

fn without_signatures(mut request: Outgoing) -> Option<Outgoing> {
    let format = request.dialect()?.format();
    request.rewrite(|body| format.without_signatures(body).filter(|new| new != body))?;
    Some(request)
}
