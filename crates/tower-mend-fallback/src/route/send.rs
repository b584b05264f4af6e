//! One request's trip along a route: it is fitted and sent, and fitted again after a refusal that
//! says what the route cannot take.

mod fit;
mod memory;

use std::sync::Arc;

use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{Next, Reply};
use tower_mend_wire::endpoint;
use tower_mend_wire::fit::is_refusal;

use self::fit::Fitted;
pub(super) use self::fit::Fitting;
pub(crate) use self::memory::Refusals;
use super::{Ineligible, Route};

impl From<tower_mend_wire::fit::Ineligible> for Ineligible {
    fn from(reason: tower_mend_wire::fit::Ineligible) -> Self {
        Self::new(reason.to_string())
    }
}

impl Route {
    /// Sends `request` this way, with the key at `key_index` if the route has its own. The reply is
    /// in the caller's dialect. `first` is the call's first route, unless this is that.
    pub(crate) async fn send(
        &self,
        request: Outgoing,
        key_index: usize,
        first: Option<&Self>,
        refusals: &Refusals,
        next: &Next,
    ) -> Result<Reply, Ineligible> {
        let mut refusal = None;
        if first.is_none() && self.is_bare() && self.model.is_none() && refusals.is_empty() {
            match next.send(request.clone()).await {
                Err(failure) if is_refusal(failure.details()) => refusal = Some(failure),
                reply => return Ok(reply),
            }
        }
        // Boxed, so that a healthy call on its own route holds none of this.
        Box::pin(async {
            self.check()?;
            let fitting = Fitting::new(self, &request, first)?;
            let sent = self.exchange(&fitting, key_index, refusals, refusal, next);
            sent.await
        })
        .await
    }

    /// `refusal` is the answer to the request, if it has been sent once already.
    async fn exchange(
        &self,
        fitting: &Fitting<'_>,
        key_index: usize,
        refusals: &Refusals,
        mut refusal: Option<Failure>,
        next: &Next,
    ) -> Result<Reply, Ineligible> {
        let (call, key) = (&fitting.original.call, self.keys().get(key_index));
        let mut adjustments = refusals.recall(fitting);
        let mut fitted = fitting.fit(&adjustments)?;
        let (mut learnt, mut reported) = (Vec::new(), Vec::new());
        let mut token = match key {
            Some(key) => match key.get(call).await {
                Ok(token) => Some(token),
                Err(failure) => return Ok(Err(failure)),
            },
            None => None,
        };
        // A token may run out while the call waits, so it is fetched once more if it is refused.
        let mut renewable = key.filter(|key| key.expires());
        loop {
            let news: Vec<_> = fitted
                .dropped
                .iter()
                .filter(|it| !reported.contains(*it))
                .cloned()
                .collect();
            if !news.is_empty() {
                reported.extend_from_slice(&news);
                call.dropped(news);
            }
            let reply = match refusal.take() {
                Some(refusal) => Err(refusal),
                None => match self.with_key(&fitted, fitting, token.as_ref(), key_index) {
                    Ok(request) => next.send(request).await,
                    Err(failure) => return Ok(Err(failure)),
                },
            };
            let failure = match reply {
                Ok(response) => {
                    refusals.remember(fitting, learnt);
                    return Ok(fitting.answer(fitted, response).await);
                }
                Err(failure) if call.requests_left() == 0 => return Ok(Err(failure)),
                Err(failure) => failure,
            };
            if let Some(key) = renewable.take_if(|_| failure.kind() == FailureKind::Auth) {
                match key.get(call).await {
                    Ok(fresh) if Some(&fresh) != token.as_ref() => token = Some(fresh),
                    _ => return Ok(Err(failure)),
                }
                continue;
            }
            // Each adjustment is made at most once, and a set holds only so many, so this ends.
            let Some((adjustment, mended)) = fitting.mend(&failure, &fitted, &adjustments) else {
                return Ok(Err(failure));
            };
            adjustments.add(adjustment.clone());
            learnt.push(adjustment);
            fitted = mended;
        }
    }

    fn with_key(
        &self,
        fitted: &Fitted,
        fitting: &Fitting<'_>,
        token: Option<&Arc<str>>,
        key_index: usize,
    ) -> Result<Outgoing, Failure> {
        let mut request = fitted.request.clone();
        let (Some(token), Some(key)) = (token, self.keys().get(key_index)) else {
            return Ok(request);
        };
        let header =
            fitting
                .platform
                .key_header(fitting.dialect, fitting.original.head(), key.expires());
        let head = request.head_mut();
        endpoint::set_key(head, header.clone(), token)
            .ok_or_else(|| Failure::new(FailureKind::Auth, "the key does not fit a header"))?;
        // A header of the route's own may be a second credential, for a proxy on the way.
        let own = self.headers.iter().filter(|(name, _)| **name != header);
        head.headers
            .extend(own.map(|(n, v)| (n.clone(), v.clone())));
        Ok(request)
    }
}
