//! Real coding agents finish a task through the gateway, whatever happens behind it.
//!
//! The task takes two turns: the model calls the shell, and then says what it printed.

mod programs;

use std::fs;
use std::process::Output;

use tower_mend_test::{Answer, Api, At, Provider, Received, Step};

use self::programs::Agent;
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
    Provider::new("").script(move |request| {
        if request.api().is_none() {
            return Step::error(404, "No such endpoint");
        }
        let (tool, arguments) = agent.shell_call(COMMAND);
        let thought = Answer::new().reasoning(THOUGHT);
        let (turn, answer) = match has_tool_result(request) {
            false => (
                Turn::Call,
                thought.text(PREAMBLE).tool_call(tool, arguments),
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

async fn run(agent: Agent, provider: &Provider) -> Run {
    run_with(agent, provider, "", "").await
}

async fn run_with(agent: Agent, provider: &Provider, flags: &str, codex_settings: &str) -> Run {
    let server = provider.serve().await.unwrap();
    let gateway = Program::start(&server.url(), &format!("--backoff 20ms {flags}")).await;
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("number.txt"), format!("code={NUMBER}\n")).unwrap();

    let output = agent
        .run(gateway.caller.address(), home.path(), TASK, codex_settings)
        .await;

    let runs = fs::read_to_string(home.path().join("runs.txt")).unwrap_or_default();
    Run {
        output,
        tool_runs: runs.lines().count(),
        log: gateway.stop().await,
    }
}

impl Run {
    /// An agent's own retry could hide a failure, so the log must show who did the mending.
    #[track_caller]
    fn assert_done(&self, mended_calls: usize) {
        let said = String::from_utf8_lossy(&self.output.stdout);
        let errors = String::from_utf8_lossy(&self.output.stderr);
        let story = format!("{said}\n{errors}\n{}", self.log);
        assert!(self.output.status.success(), "{story}");
        assert_eq!(said.trim(), CONCLUSION, "{story}");
        assert_eq!(self.tool_runs, 1, "{story}");
        let calls = || self.log.lines().filter(|line| line.contains("model="));
        assert_eq!(calls().count(), mended_calls, "{story}");
        assert!(calls().all(|line| line.contains(" mended ")), "{story}");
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
    run(agent, &provider).await.assert_done(0);
    assert_none_rejected(&provider);
}

/// The first request of `cut_turns` is cut at `at`.
async fn cut(agent: Agent, cut_turns: &'static [Turn], at: At) {
    let provider = model(agent, move |turn, number, step| {
        match number == 0 && cut_turns.contains(&turn) {
            true => step.reset(at),
            false => step,
        }
    });
    run(agent, &provider).await.assert_done(cut_turns.len());
    assert_none_rejected(&provider);
}

const BOTH_TURNS: &[Turn] = &[Turn::Call, Turn::Conclusion];

async fn cuts_in_thinking(agent: Agent) {
    cut(agent, BOTH_TURNS, At::Events(7)).await;
}

async fn cuts_in_text(agent: Agent) {
    cut(agent, BOTH_TURNS, At::Text(50)).await;
}

async fn a_cut_in_the_tool_call(agent: Agent) {
    cut(agent, &[Turn::Call], At::EventsLeft(5)).await;
}

async fn five_server_errors(agent: Agent) {
    let provider = model(agent, |turn, number, step| match (turn, number) {
        (Turn::Call, 0..5) => Step::server_error(),
        _ => step,
    });
    run(agent, &provider).await.assert_done(1);
}

/// The two ways to let another provider serve Codex, which offers a tool that only its own can run.
enum WebSearch {
    Disabled,
    Dropped,
}

/// The agent's own provider does as `own` says, and each other dialect in turn is the route.
async fn with_a_route(
    agent: Agent,
    web_search: WebSearch,
    mended_calls: usize,
    own: fn(Turn, usize, Step) -> Step,
) {
    for (api, dialect, version) in [
        (Api::Anthropic, "anthropic", "v1"),
        (Api::Chat, "chat", "v1"),
        (Api::Responses, "responses", "v1"),
        (Api::Gemini, "gemini", "v1beta"),
    ] {
        if api == agent.api() {
            continue;
        }
        let backup = model(agent, |_, _, step| step);
        let server = backup.serve().await.unwrap();
        let url = format!("{}/{version}", server.url());
        let settings = tempfile::NamedTempFile::new().unwrap();
        let (flags, codex_settings) = match web_search {
            WebSearch::Disabled => (
                format!("--route url={url},dialect={dialect},model=backup"),
                "web_search = 'disabled'",
            ),
            WebSearch::Dropped => {
                let route = format!("url = '{url}', dialect = '{dialect}', model = 'backup'");
                let file = format!("routes = [{{ {route}, allow_dropping = 'web_search' }}]");
                fs::write(&settings, file).unwrap();
                (format!("--config {}", settings.path().display()), "")
            }
        };

        println!("to {dialect}");
        run_with(agent, &model(agent, own), &flags, codex_settings)
            .await
            .assert_done(mended_calls);

        assert_none_rejected(&backup);
        let received = backup.received();
        assert!(received.iter().all(|request| request.api() == Some(api)));
        assert!(received.iter().any(has_tool_result));
        assert!(
            !received
                .iter()
                .any(|request| format!("{:?}", request.headers()).contains("dummy-key"))
        );
    }
}

async fn its_provider_down_from_the_start(agent: Agent) {
    with_a_route(agent, WebSearch::Disabled, 2, |_, _, _| {
        Step::server_error()
    })
    .await;
}

async fn its_provider_down_from_mid_answer(agent: Agent) {
    with_a_route(agent, WebSearch::Dropped, 1, |turn, number, step| {
        match (turn, number) {
            (Turn::Call, _) => step,
            (Turn::Conclusion, 0) => step.reset(At::Text(80)),
            (Turn::Conclusion, _) => Step::connection_refused(),
        }
    })
    .await;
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
    cuts_in_thinking,
    cuts_in_text,
    a_cut_in_the_tool_call,
    five_server_errors,
    its_provider_down_from_the_start,
    its_provider_down_from_mid_answer
);

#[tokio::test]
#[ignore = "needs TOWER_MEND_AGENTS and TOWER_MEND_GATEWAY"]
async fn each_of_codexs_repeats_costs_a_dead_provider_one_request() {
    let provider = model(Agent::Codex, |_, _, _| Step::server_error());
    let run = run_with(Agent::Codex, &provider, "--tries 4", "").await;

    assert!(!run.output.status.success());
    let received = provider.received();
    let generating = received.iter().filter(|request| request.api().is_some());
    // Codex sends a request 30 times.
    assert_eq!(generating.count(), 4 + 29, "{}", run.log);
}
