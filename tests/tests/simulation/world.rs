//! One seed: one stack, and a crowd of conversations through it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};
use tower_mend_test::{Api, Step};

use crate::caller::{Caller, FOR_EVER};
use crate::conversation::{Conversation, Tenant};
use crate::dice::{Dice, Rng};
use crate::faults::{Health, Plan};
use crate::promises::{Breach, Case};
use crate::question::Question;
use crate::script::{FOREIGN_THOUGHT, Script};
use crate::stack::{Lockout, Stack};
use crate::upstream::Upstream;
use crate::wire::{is_at_home, key};

/// The calls of one seed.
pub(crate) const CALLS: u64 = 25;

/// Something to count, or a promise that was broken.
pub(crate) type Finding = Result<&'static str, Breach>;

pub(crate) async fn run(seed: u64) -> Vec<Finding> {
    let mut rng = Rng::seed_from_u64(seed);
    let stack = Arc::new(Stack::draw(&mut rng));
    let apis = [(); 3].map(|()| rng.pick(Api::ALL));
    let (fault_rate, spread) = (rng.pick(&[0.1, 0.3, 0.5, 0.8]), rng.pick(&[1, 30, 600]));
    let (mut tasks, mut calls, mut names_used) = (Vec::new(), 0, BTreeMap::new());
    while calls < CALLS {
        let (api, turns) = (rng.pick(&apis), rng.random_range(1..=5).min(CALLS - calls));
        let conversation = Conversation::draw(&mut rng, api, calls, stack.settings.continues);
        // Each tenant numbers its calls from 0, so every name is some other tenant's too.
        let used = names_used.entry(conversation.tenant).or_insert(0);
        let names = *used..*used + turns;
        // A prefill is for servers that take more fields than the hosted ones.
        let is_strict = !stack.settings.prefills;
        let mut talk = Talk {
            upstream: Upstream::new(calls, !rng.one_in(4), is_strict),
            rng: rng.fork(),
            stack: stack.clone(),
            conversation,
            fault_rate,
        };
        (*used, calls) = (names.end, calls + turns);
        tasks.push(tokio::spawn(async move {
            let mut findings = Vec::new();
            for name in names {
                sleep(talk.rng.time(spread)).await;
                match talk.turn(name).await {
                    Ok(counted) => findings.extend(counted.into_iter().map(Ok)),
                    Err(breach) => return vec![Err(breach)],
                }
            }
            findings
        }));
    }

    let mut findings = Vec::new();
    for task in tasks {
        let found = task.await;
        findings.extend(found.unwrap_or_else(|panic| vec![Err(("no panic", panic.to_string()))]));
    }
    let left_behind = aftermath(&stack, apis).await.err();
    findings.extend(left_behind.map(|problem| Err(("bounded", problem))));
    findings
}

/// A conversation under way.
struct Talk {
    rng: Rng,
    stack: Arc<Stack>,
    upstream: Upstream,
    conversation: Conversation,
    fault_rate: f32,
}

impl Talk {
    /// Makes and judges one call. If it gives no answer, the next turn asks the same again.
    async fn turn(&mut self, name: u64) -> Result<Vec<&'static str>, Breach> {
        let (rng, settings) = (&mut self.rng, &self.stack.settings);
        let script = Script::draw(rng, self.conversation.api, !settings.prefills);
        let question = Question::draw(rng, self.conversation.clone(), &script);
        let health = Health::draw(rng, self.fault_rate, settings, &question);
        let name = (settings.resumes && !rng.one_in(3)).then_some(name);
        let caller = Caller::draw(rng, question, name);
        self.upstream.plan_with({
            let (mut rng, stack, script) = (rng.fork(), self.stack.clone(), script.clone());
            move |attempt, request| {
                stack.sent.lock().unwrap().push(Instant::now());
                let mut script = script.clone();
                if !is_at_home(request) {
                    script.thought = FOREIGN_THOUGHT;
                }
                let draw = || Plan::draw(&mut rng, health, &stack.settings, &script, attempt);
                let plan = Plan::refusal(&stack.settings, script.api, request).unwrap_or_else(draw);
                if let Some((time, host)) = plan.locks_key_for().zip(request.uri().host()) {
                    stack.lockouts.lock().unwrap().push(Lockout {
                        host: host.to_owned(),
                        key: key(request).map(str::to_owned),
                        until: Instant::now() + time,
                    });
                }
                plan
            }
        });
        let seen = caller.call(&self.stack, &self.upstream).await;

        // The log is read at once, so that a connection which closes late is found open.
        let (exchanges, requests) = self.upstream.traffic();
        let lockouts = self.stack.lockouts.lock().unwrap().clone();
        let all_sent = self.stack.sent.lock().unwrap().clone();
        let case = Case {
            all_sent: &all_sent,
            lockouts: &lockouts,
            settings,
            script: &script,
            meant: &script.message(caller.question.streams).await,
            caller: &caller,
            question: &caller.question,
            seen: &seen,
            upstream: &self.upstream,
            requests: &requests,
            exchanges: &exchanges,
        };
        let (message, counted) = case.check().await.map_err(|(promise, problem)| {
            let (end, notices) = (&seen.end, &seen.notices);
            let body = String::from_utf8_lossy(&seen.body);
            let sent = exchanges.iter().zip(&requests).map(|(exchange, request)| {
                let (time, uri) = (exchange.sent - seen.began, request.uri());
                format!("{time:?} {uri} {exchange:?}\n    {}\n", request.json())
            });
            let sent: String = sent.collect();
            let account =
                format!("{settings:?}\n{script:?}\n{caller:?}\n{sent}{notices:?}\n{end:?}\n{body}");
            (promise, format!("{problem}\n{account}"))
        })?;
        let was_mended = exchanges.len() > 1 || !case.stayed_at_home();
        if let Some(message) = message {
            self.conversation.add(&message);
            self.conversation.was_mended |= was_mended;
            self.conversation.has_provider_tools |= script.runs_tools();
        }
        Ok(counted)
    }
}

/// Once the crowd has gone, every permit is back, and no probe or pause keeps a call from its route.
async fn aftermath(stack: &Stack, apis: [Api; 3]) -> Result<(), String> {
    let (free, permits) = (stack.permits.available_permits(), stack.settings.permits);
    if free != permits {
        return Err(format!("{free} of {permits} permits are free"));
    }
    for (api, streams) in apis.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        sleep(FOR_EVER).await;
        let upstream = Upstream::new(CALLS, false, true);
        let step = Step::error(400, "Arriving is all that this request is for.");
        upstream.plan_with(move |_, _| Plan::fault("400", step.clone()));
        let question = Question::plain(Conversation::new(api, Tenant::ALL[0], CALLS), streams);
        let report = Caller::patient(question)
            .call(stack, &upstream)
            .await
            .report;
        if report.attempts.len() != 1 || report.fell_back() || !report.waited.is_zero() {
            return Err(format!("a later call was kept from its route: {report:?}"));
        }
    }
    Ok(())
}
