//! One conversation through a cut, a handoff to another dialect, and the way back.

use serde_json::json;
use tower_mend_test::{Answer, Api, At, Provider, Received, Step};

use super::programs::{Agent, Session};
use super::{
    COMMAND, CONCLUSION, PREAMBLE, THOUGHT, Workplace, assert_none_rejected,
    assert_served_by_backup, other_apis, route_to,
};

const TOOL_TURNS: usize = 3;

/// How many of the model's tool turns are whole in the request's history.
fn turn_of(request: &Received) -> usize {
    String::from_utf8_lossy(request.body())
        .matches(PREAMBLE)
        .count()
}

fn answer(agent: Agent, request: &Received) -> Step {
    let thought = Answer::new().reasoning(THOUGHT);
    Step::answer(match (turn_of(request), agent) {
        // From then on, its history has a `tool_reference`.
        (0, Agent::ClaudeCode) => {
            let search = json!({"query": "select:NotebookEdit", "max_results": 1});
            thought
                .text(PREAMBLE)
                .tool_call("ToolSearch", search.to_string())
        }
        (..TOOL_TURNS, _) => agent.call_shell(thought.text(PREAMBLE), COMMAND, request),
        _ => thought.text(CONCLUSION),
    })
}

/// It is cut in the first turn, dies in the second, and is back for the fourth.
fn own_provider(agent: Agent) -> Provider {
    let mut cuts = 0;
    Provider::new("")
        .strict(true)
        .script(move |request| match (turn_of(request), cuts) {
            _ if request.api().is_none() => Step::error(404, "No such endpoint"),
            (0, 0) | (1, 1) => {
                cuts += 1;
                answer(agent, request).reset(At::Text(50))
            }
            (1 | 2, _) => Step::server_error(),
            _ => answer(agent, request),
        })
}

pub(super) async fn goes_on(agent: Agent) {
    for api in other_apis(agent) {
        println!("to {api:?}");
        let own = own_provider(agent);
        let backup = Provider::new("")
            .strict(true)
            .script(move |request| answer(agent, request));
        let server = backup.serve().await.unwrap();
        let flags = format!("--cooldown 1ms {}", route_to(&server, api));
        let workplace = Workplace::new(&own, &flags).await;

        let first = workplace.run(agent, Session::New).await;
        let resumed = workplace.run(agent, Session::Resumed).await;

        let run = workplace.finish(first).await;
        let searches = usize::from(agent == Agent::ClaudeCode);
        run.assert_done(TOOL_TURNS - searches, TOOL_TURNS);
        assert_eq!(
            String::from_utf8_lossy(&resumed.stdout).trim(),
            CONCLUSION,
            "{resumed:?}"
        );
        assert_served_by_backup(&backup, api);
        assert_eq!(
            Vec::from_iter(backup.received().iter().map(turn_of)),
            [1, 2]
        );
        assert_none_rejected(&own);
        let last = own.received().pop().unwrap();
        let history = String::from_utf8_lossy(last.body());
        assert!(turn_of(&last) == TOOL_TURNS && history.contains(CONCLUSION));
        assert_eq!(
            history.contains("tool_reference"),
            agent.api() == Api::Anthropic
        );
    }
}
