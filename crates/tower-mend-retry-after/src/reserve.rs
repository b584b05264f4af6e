//! How much room a call must leave for others.
//!
//! The more a flow has lately taken, the more it leaves, up to a tenth of a limit. So a batch stops
//! short of the end, and a call from any lighter flow finds room at once.

use tower_mend_core::api::Priority;

use crate::cost::{Amounts, TOKENS};
use crate::meter::Decaying;
use crate::queue::Flow;

/// The share of a limit that a heavy flow leaves to the others.
pub(crate) const RESERVE: f64 = 0.1;
/// The flows whose use is remembered. The lightest is forgotten first.
const MOST_FLOWS: usize = 32;

/// What each flow has taken in about the last minute.
#[derive(Default)]
pub(crate) struct RecentUse(Vec<(Flow, [Decaying; 4])>);

/// What has lately been taken, as one flow sees it.
#[derive(Default)]
pub(crate) struct Claims {
    by_flow: Amounts,
    /// By the flows that are more urgent or much lighter.
    pub(crate) by_others: Amounts,
}

impl RecentUse {
    pub(crate) fn add(&mut self, now: f64, flow: Flow, cost: &Amounts) {
        let known = self.0.iter().position(|(other, _)| *other == flow);
        let index = known.unwrap_or_else(|| {
            if self.0.len() == MOST_FLOWS {
                let tokens = |index: &usize| self.0[*index].1[TOKENS].value(now);
                let lightest = (0..MOST_FLOWS).min_by(|a, b| tokens(a).total_cmp(&tokens(b)));
                self.0.swap_remove(lightest.unwrap_or(0));
            }
            self.0.push((flow, Default::default()));
            self.0.len() - 1
        });
        let taken = self.0[index].1.iter_mut().zip(cost);
        taken.for_each(|(taken, cost)| taken.add(now, *cost));
    }

    /// The sum over the flows that `counts` accepts. It is given each flow and what that has taken.
    pub(crate) fn taken(&self, now: f64, counts: impl Fn(Flow, &Amounts) -> bool) -> Amounts {
        let flows = (self.0.iter()).map(|(flow, taken)| (*flow, taken.map(|sum| sum.value(now))));
        let counted = flows.filter(|(flow, taken)| counts(*flow, taken));
        counted.fold(Amounts::default(), |sum, (_, taken)| {
            std::array::from_fn(|resource| sum[resource] + taken[resource])
        })
    }

    pub(crate) fn claims(&self, now: f64, flow: Flow) -> Claims {
        if flow.priority == Priority::High {
            return Claims::default();
        }
        let by_flow = self.taken(now, |other, _| other == flow);
        Claims {
            by_flow,
            by_others: self.taken(now, |other, taken| {
                other.priority > flow.priority || taken[TOKENS] < by_flow[TOKENS] / 4.0
            }),
        }
    }
}

impl Claims {
    /// How much of a `limit` on `resource` the flow leaves, in whole requests or tokens.
    pub(crate) fn reserve(&self, resource: usize, limit: f64, is_window: bool) -> f64 {
        // A bucket's reserve refills as others use it. A window's has to last until the window ends.
        let for_others = if is_window {
            2.0 * self.by_others[resource]
        } else {
            0.0
        };
        let most = RESERVE * limit + for_others;
        (self.by_flow[resource] / 2.0).min(most).floor()
    }
}
