//! One seed: one stack, and a crowd of calls through it.

use std::sync::Arc;

use rand::SeedableRng;
use tests::strict::Message;
use tokio::time::sleep;
use tower_mend_test::{Manner, Provider, Step};

use crate::caller::{Caller, FOR_EVER};
use crate::dice::{Dice, Rng};
use crate::faults::{Health, Plan};
use crate::promises::{Breach, Case};
use crate::script::Script;
use crate::stack::Stack;
use crate::upstream::Upstream;

/// The calls of one seed.
pub(crate) const CALLS: u64 = 25;

/// The outcome of each call, or the promise that it broke.
pub(crate) async fn run(seed: u64) -> Vec<Result<&'static str, Breach>> {
    let mut rng = Rng::seed_from_u64(seed);
    let stack = Arc::new(Stack::draw(&mut rng));
    let mut scripts = Vec::new();
    for _ in 0..3 {
        let script = Script::draw(&mut rng);
        scripts.push(Arc::new((script.message().await, script)));
    }
    let (fault_rate, spread) = (rng.pick(&[0.1, 0.3, 0.5, 0.8]), rng.pick(&[1, 30, 600]));
    let calls: Vec<_> = (0..CALLS)
        .map(|_| {
            let (start, script) = (rng.time(spread), rng.pick(&scripts));
            let call = call(rng.fork(), stack.clone(), script, fault_rate);
            tokio::spawn(async move {
                sleep(start).await;
                call.await
            })
        })
        .collect();

    let mut outcomes = Vec::new();
    for call in calls {
        outcomes.push(
            call.await
                .unwrap_or_else(|panic| Err(("no panic", panic.to_string()))),
        );
    }
    let left_behind = aftermath(&stack, scripts.iter().map(|script| &script.1)).await;
    outcomes.extend(
        left_behind
            .err()
            .map(|problem| Err(("nothing leaked", problem))),
    );
    outcomes
}

async fn call(
    mut rng: Rng,
    stack: Arc<Stack>,
    script: Arc<(Message, Script)>,
    fault_rate: f32,
) -> Result<&'static str, Breach> {
    let (settings, (meant, said)) = (&stack.settings, &*script);
    let mut caller = Caller::draw(&mut rng, said.api);
    caller.searches = !meant.citations.is_empty();
    let health = Health {
        fault_rate,
        streams: caller.streams,
        habit: rng.one_in(4).then(|| rng.pick(tests::ODD_MANNERS)),
    };
    let provider = Provider::new(said.answer(0)).prefill(!rng.one_in(4));
    let upstream = Upstream::new(provider, {
        let (stack, script) = (stack.clone(), script.clone());
        move |attempt| Plan::draw(&mut rng, health, &stack.settings, &script.1, attempt)
    });
    let seen = caller.call(&stack.client, settings, &upstream).await;

    // The log is read at once, so that a connection which closes late is found open.
    let exchanges = upstream.log().clone();
    let requests = upstream.provider.received();
    let case = Case {
        settings,
        script: said,
        meant,
        caller: &caller,
        seen: &seen,
        requests: &requests,
        exchanges: &exchanges,
    };
    case.check().await.map_err(|(promise, problem)| {
        let (end, notices, body) = (
            &seen.end,
            &seen.notices,
            String::from_utf8_lossy(&seen.body),
        );
        let account = format!(
            "{settings:?}\n{said:?}\n{caller:?}\n{exchanges:#?}\n{notices:?}\n{end:?}\n{body}"
        );
        (promise, format!("{problem}\n{account}"))
    })
}

/// Once the crowd has gone, every permit is back, and no probe or pause keeps a call from its route.
async fn aftermath(stack: &Stack, scripts: impl Iterator<Item = &Script>) -> Result<(), String> {
    let free = stack.permits.available_permits();
    if free != stack.settings.permits {
        return Err(format!(
            "{free} of {} permits are free",
            stack.settings.permits
        ));
    }
    for (script, streams) in scripts.flat_map(|script| [(script, true), (script, false)]) {
        sleep(FOR_EVER).await;
        let step = Step::error(400, "Arriving is all that this request is for.");
        let plan = Plan {
            step,
            fault: None,
            manner: Manner::Obeys,
            hint: None,
        };
        let upstream = Upstream::new(Provider::new(""), move |_| plan.clone());
        let caller = Caller::patient(script.api, streams);
        let report = caller
            .call(&stack.client, &stack.settings, &upstream)
            .await
            .report;
        if report.attempts.len() != 1 || report.fell_back() || !report.waited.is_zero() {
            return Err(format!("a later call was kept from its route: {report:?}"));
        }
    }
    Ok(())
}
