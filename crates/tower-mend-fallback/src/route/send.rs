//! One request's trip along a route: it is fitted and sent, and fitted again after a refusal that
//! says what the route cannot take.

mod fit;
mod foreign;
mod memory;

use tower_mend_core::api::{Failure, FailureKind};
use tower_mend_core::request::Outgoing;
use tower_mend_core::service::{Next, Reply};
use tower_mend_wire::fit::is_refusal;

pub(super) use self::fit::Fitting;
pub(crate) use self::memory::Refusals;
use super::{Ineligible, Route};

/// How many of one request's obstacles are looked for. Each takes another fitting.
const MOST_OBSTACLES: usize = 8;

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
            let fitting = Fitting::new(self, &request, first)?;
            let sent = self.exchange(&fitting, key_index, refusals, refusal, next);
            Ok(fitting.without_foreign_headers(sent.await?))
        })
        .await
    }

    /// All that would keep `request` from this route if `first` failed. Nothing is sent.
    pub(crate) fn obstacles(
        &self,
        request: &Outgoing,
        first: &Self,
        refusals: &Refusals,
    ) -> Vec<Ineligible> {
        let fitting = match Fitting::new(self, request, Some(first)) {
            Ok(fitting) => fitting,
            Err(obstacle) => return vec![obstacle],
        };
        let adjustments = refusals.recall(&fitting);
        // Fitting stops at the first obstacle, so each is let go to find the next.
        let (mut droppable, mut found) = (self.droppable.clone(), Vec::new());
        while let Err(obstacle) = fitting.fit_allowing(&droppable, &adjustments) {
            let is_last = !obstacle.is_droppable() || found.len() + 1 == MOST_OBSTACLES;
            droppable.push(obstacle.name().to_owned());
            found.push(obstacle);
            if is_last {
                break;
            }
        }
        found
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
            fitted.dropped.retain(|name| !reported.contains(name));
            if !fitted.dropped.is_empty() {
                reported.extend_from_slice(&fitted.dropped);
                call.dropped(std::mem::take(&mut fitted.dropped));
            }
            let reply = match refusal.take() {
                Some(refusal) => Err(refusal),
                None => {
                    next.send(fitting.with_key(&fitted, key.zip(token.as_deref()))?)
                        .await
                }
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
            let Some((remedy, mended)) = fitting.mend(&failure, &fitted, &adjustments) else {
                return Ok(Err(failure));
            };
            adjustments.add(remedy.adjustment.clone());
            learnt.extend(remedy.is_lasting.then_some(remedy.adjustment));
            fitted = mended;
        }
    }
}
