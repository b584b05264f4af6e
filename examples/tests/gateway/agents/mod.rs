//! Real coding agents finish a task through the gateway, whatever happens behind it.
//!
//! The task takes two turns: the model calls the shell, and then says what it printed.

mod conversation;
mod programs;

use std::fs;
use std::process::Output;

use tempfile::TempDir;
use tower_mend_test::{Answer, Api, At, Provider, Received, Server, Step};

use self::conversation::goes_on as a_whole_conversation;
use self::programs::{Agent, KEY, Session};
use crate::process::Program;

const TASK: &str = "Note this run in runs.txt, and tell me the number in number.txt.";
const COMMAND: &str = "echo ran >> runs.txt && cat number.txt";
const NUMBER: &str = "7310492";
const THOUGHT: &str = "The user wants a number from a file, and one command can do all of it.";
const PREAMBLE: &str = "I will note the run first. Then I will read the file that has the number.";
const CONCLUSION: &str = "I noted the run and read the file. It holds a single line of digits. \
    The number that you asked for is 7310492, and nothing else was changed.";

fn has_tool_result(request: &Received) -> bool {
    String::from_utf8_lossy(request.body()).contains(&format!("code={NUMBER}"))
}

/// A model that does the task, with each of a turn's requests passed through `trouble` along with
/// its number in that turn.
fn model(
    agent: Agent,
    mut trouble: impl FnMut(Turn, usize, Step) -> Step + Send + 'static,
) -> Provider {
    let mut counts = [0, 0];
    Provider::new("").strict(true).script(move |request| {
        if request.api().is_none() {
            return Step::error(404, "No such endpoint");
        }
        let thought = Answer::new().reasoning(THOUGHT);
        let (turn, answer) = match has_tool_result(request) {
            false => (
                Turn::Call,
                agent.call_shell(thought.text(PREAMBLE), COMMAND, request),
            ),
            true => (Turn::Conclusion, thought.text(CONCLUSION)),
        };
        counts[turn as usize] += 1;
        trouble(turn, counts[turn as usize] - 1, Step::answer(answer))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Call,
    Conclusion,
}

struct Run {
    output: Output,
    tool_runs: usize,
    log: String,
}

/// A gateway in front of a provider, and the agent's home.
struct Workplace {
    gateway: Program,
    home: TempDir,
    _server: Server,
}

impl Workplace {
    async fn new(provider: &Provider, flags: &str) -> Self {
        let server = provider.serve().await.unwrap();
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("number.txt"), format!("code={NUMBER}\n")).unwrap();
        Self {
            gateway: Program::start(&server.url(), &format!("--backoff 20ms {flags}")).await,
            home,
            _server: server,
        }
    }

    async fn run(&self, agent: Agent, session: Session) -> Output {
        let address = self.gateway.caller.address();
        agent.run(address, self.home.path(), session, TASK).await
    }

    async fn finish(self, output: Output) -> Run {
        let runs = fs::read_to_string(self.home.path().join("runs.txt")).unwrap_or_default();
        Run {
            output,
            tool_runs: runs.lines().count(),
            log: self.gateway.stop().await,
        }
    }
}

async fn run(agent: Agent, provider: &Provider, flags: &str) -> Run {
    let workplace = Workplace::new(provider, flags).await;
    let output = workplace.run(agent, Session::New).await;
    workplace.finish(output).await
}

impl Run {
    #[track_caller]
    fn assert_answered(&self, tool_runs: usize) {
        let said = String::from_utf8_lossy(&self.output.stdout);
        let errors = String::from_utf8_lossy(&self.output.stderr);
        let story = format!("{said}\n{errors}\n{}", self.log);
        assert!(self.output.status.success(), "{story}");
        assert_eq!(said.trim(), CONCLUSION, "{story}");
        assert_eq!(self.tool_runs, tool_runs, "{story}");
    }

    /// An agent's own retry could hide a failure, so the log must show who did the mending.
    #[track_caller]
    fn assert_done(&self, tool_runs: usize, mended_calls: usize) {
        self.assert_answered(tool_runs);
        let story = &self.log;
        let calls = self.log.lines().filter(|line| line.contains("model="));
        let troubled: Vec<_> = calls.filter(|line| !line.contains(" completed ")).collect();
        assert_eq!(troubled.len(), mended_calls, "{story}");
        assert!(
            troubled.iter().all(|line| line.contains(" mended ")),
            "{story}"
        );
    }
}

#[track_caller]
fn assert_none_rejected(provider: &Provider) {
    for request in provider.received() {
        assert_eq!(request.rejection(), None);
    }
}

async fn healthy(agent: Agent) {
    let provider = model(agent, |_, _, step| step);
    run(agent, &provider, "").await.assert_done(1, 0);
    assert_none_rejected(&provider);
}

/// A model whose first request in each of `cut_turns` is cut at `at`.
fn cut_model(agent: Agent, cut_turns: &'static [Turn], at: At) -> Provider {
    model(agent, move |turn, number, step| {
        match number == 0 && cut_turns.contains(&turn) {
            true => step.reset(at),
            false => step,
        }
    })
}

async fn cut(agent: Agent, cut_turns: &'static [Turn], at: At, flags: &str) {
    let provider = cut_model(agent, cut_turns, at);
    run(agent, &provider, flags)
        .await
        .assert_done(1, cut_turns.len());
    assert_none_rejected(&provider);
}

const BOTH_TURNS: &[Turn] = &[Turn::Call, Turn::Conclusion];
const IN_THINKING: At = At::Events(7);

/// The gateway invents no signature, so the call fails, and the agent asks again.
async fn a_cut_in_thinking(agent: Agent) {
    let provider = cut_model(agent, &[Turn::Call], IN_THINKING);
    let run = run(agent, &provider, "").await;
    run.assert_answered(1);
    assert!(run.log.contains("without its signature"), "{}", run.log);
    assert_none_rejected(&provider);
}

async fn cuts_in_thinking_that_may_be_mended(agent: Agent) {
    cut(agent, BOTH_TURNS, IN_THINKING, "--mend-cut-reasoning").await;
}

async fn cuts_in_text(agent: Agent) {
    cut(agent, BOTH_TURNS, At::Text(50), "").await;
}

async fn a_cut_in_the_tool_call(agent: Agent) {
    cut(agent, &[Turn::Call], At::EventsLeft(5), "").await;
}

async fn five_server_errors(agent: Agent) {
    let provider = model(agent, |turn, number, step| match (turn, number) {
        (Turn::Call, 0..5) => Step::server_error(),
        _ => step,
    });
    run(agent, &provider, "").await.assert_done(1, 1);
}

fn other_apis(agent: Agent) -> impl Iterator<Item = Api> {
    Api::ALL
        .iter()
        .copied()
        .filter(move |api| *api != agent.api())
}

fn route_to(server: &Server, api: Api) -> String {
    // The scripted Gemini demands signatures of a model with this name.
    format!(
        "--route url={}/v1,dialect={api:?},model=gemini-3-or-any",
        server.url()
    )
}

#[track_caller]
fn assert_served_by_backup(backup: &Provider, api: Api) {
    assert_none_rejected(backup);
    let received = backup.received();
    assert!(received.iter().all(|request| request.api() == Some(api)));
    assert!(received.iter().any(has_tool_result));
    let has_key = |request: &Received| format!("{:?}", request.headers()).contains(KEY);
    assert!(!received.iter().any(has_key));
}

async fn its_provider_down_from_the_start(agent: Agent) {
    for api in other_apis(agent) {
        println!("to {api:?}");
        let own = model(agent, |_, _, _| Step::server_error());
        let backup = model(agent, |_, _, step| step);
        let server = backup.serve().await.unwrap();
        run(agent, &own, &route_to(&server, api))
            .await
            .assert_done(1, 2);
        assert_served_by_backup(&backup, api);
    }
}

macro_rules! for_each_agent {
    ($($case:ident),*) => {$(
        mod $case {
            #[tokio::test]
            #[ignore = "needs TOWER_MEND_AGENTS and TOWER_MEND_GATEWAY"]
            async fn claude_code() {
                super::$case(super::Agent::ClaudeCode).await;
            }

            #[tokio::test]
            #[ignore = "needs TOWER_MEND_AGENTS and TOWER_MEND_GATEWAY"]
            async fn codex() {
                super::$case(super::Agent::Codex).await;
            }
        }
    )*};
}

for_each_agent!(
    healthy,
    a_cut_in_thinking,
    cuts_in_thinking_that_may_be_mended,
    cuts_in_text,
    a_cut_in_the_tool_call,
    five_server_errors,
    its_provider_down_from_the_start,
    a_whole_conversation
);

#[tokio::test]
#[ignore = "needs TOWER_MEND_AGENTS and TOWER_MEND_GATEWAY"]
async fn each_of_codexs_repeats_costs_a_dead_provider_one_request() {
    let provider = model(Agent::Codex, |_, _, _| Step::server_error());
    let run = run(Agent::Codex, &provider, "--tries 4").await;

    assert!(!run.output.status.success());
    let received = provider.received();
    let generating = received.iter().filter(|request| request.api().is_some());
    // Codex sends a request 30 times.
    assert_eq!(generating.count(), 4 + 29, "{}", run.log);
}
