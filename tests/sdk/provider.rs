//! The scripted provider as a program, for the Python and TypeScript tests beside this file.
//!
//! Each line on stdin is one [`Command`] in JSON, and gets one line of JSON on stdout.

use std::io::stdin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tests::recordings::{self, Recording};
use tower::{BoxError, Layer};
use tower_mend::MendLayer;
use tower_mend_test::{Answer, Api, At, Manner, Provider, Received, Server, Step};

static IS_DOWN: AtomicBool = AtomicBool::new(false);

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Command {
    /// Lists the successful recordings, each with its count of events.
    Recordings,
    /// Serves this answer, and gives the URL.
    Serve(Vec<Block>),
    /// Serves this answer under the hosted APIs' stricter rules, and gives the URL.
    ServeStrictly(Vec<Block>),
    /// Serves the model that gave this recording, and gives the URL.
    ServeRecording(String),
    /// Gives the assistant's turn that the stack makes of this recording.
    Turn(String),
    /// Queues a step for each of the next requests.
    Queue(Vec<Trouble>),
    /// Says whether a request gets a 503 once the queue is empty, under the stricter rules.
    Outage(bool),
    /// Gives the reason for each request that was refused.
    Rejections,
    /// Gives all that the model read for the last request, including what that named by id.
    LastConversation,
    /// Describes the requests so far.
    Received,
    /// Gives the body of the last request.
    LastBody,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Block {
    Text(String),
    Cite(String),
    Reasoning(String),
    ToolCall(String, Value),
    Search(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Trouble {
    Status(u16),
    CutAfterEvents(usize),
    ResetAfterText(usize),
    ResetWithEventsLeft(usize),
    /// Silence before the head, in milliseconds, and then this status.
    Late(u64, u16),
    /// Silence after this much text, in milliseconds.
    Pause(usize, u64),
    OffTopic,
}

struct Serving {
    provider: Provider,
    healthy: Step,
    _server: Server,
}

impl Trouble {
    fn step(self, healthy: Step) -> Step {
        let failing = |status| Step::error(status, "Scripted trouble");
        match self {
            Self::Status(status) => failing(status),
            Self::CutAfterEvents(events) => healthy.cut(At::Events(events)),
            Self::ResetAfterText(bytes) => healthy.reset(At::Text(bytes)),
            Self::ResetWithEventsLeft(events) => healthy.reset(At::EventsLeft(events)),
            Self::Late(time, status) => failing(status).latency(Duration::from_millis(time)),
            Self::Pause(bytes, time) => healthy.pause(At::Text(bytes), Duration::from_millis(time)),
            Self::OffTopic => Step::ok().manner(Manner::OffTopic),
        }
    }
}

fn answer(blocks: Vec<Block>) -> Answer {
    blocks
        .into_iter()
        .fold(Answer::new(), |answer, block| match block {
            Block::Text(text) => answer.text(text),
            Block::Cite(url) => answer.cite(url),
            Block::Reasoning(text) => answer.reasoning(text),
            Block::ToolCall(name, arguments) => answer.tool_call(name, arguments.to_string()),
            Block::Search(query) => answer.search(query),
        })
}

async fn serve(
    provider: Provider,
    healthy: Step,
    serving: &mut Option<Serving>,
) -> Result<Value, BoxError> {
    let server = provider.serve().await?;
    let url = server.url();
    *serving = Some(Serving {
        provider,
        healthy,
        _server: server,
    });
    Ok(url.into())
}

async fn obey(command: Command, serving: &mut Option<Serving>) -> Result<Value, BoxError> {
    const IDLE: &str = "nothing is being served";
    match command {
        Command::Recordings => {
            let entry = |recording: Recording| (recording.name, recording.events.len());
            Ok(recordings::successes().into_iter().map(entry).collect())
        }
        Command::Serve(blocks) => serve(Provider::new(answer(blocks)), Step::ok(), serving).await,
        Command::ServeStrictly(blocks) => {
            let script = |_: &_| match IS_DOWN.load(Ordering::Relaxed) {
                true => Step::error(503, "Scripted outage"),
                false => Step::ok(),
            };
            let provider = Provider::new(answer(blocks)).strict(true).script(script);
            serve(provider, Step::ok(), serving).await
        }
        Command::Outage(is_down) => {
            IS_DOWN.store(is_down, Ordering::Relaxed);
            Ok(Value::Null)
        }
        Command::Rejections => {
            let received = serving.as_ref().ok_or(IDLE)?.provider.received();
            Ok(received.iter().filter_map(Received::rejection).collect())
        }
        Command::LastConversation => {
            let last = serving.as_ref().ok_or(IDLE)?.provider.received().pop();
            let last = last.ok_or("no request has come")?;
            Ok(match last.api().ok_or("it was for no API")? {
                Api::Responses => last.input().into(),
                api => last.json()[tests::conversation_field(api)].clone(),
            })
        }
        Command::LastBody => {
            let last = serving.as_ref().ok_or(IDLE)?.provider.received().pop();
            Ok(last.map_or(Value::Null, |request| request.json().clone()))
        }
        Command::ServeRecording(name) => {
            let recording = recordings::stream(&name);
            serve(recording.model(Manner::Obeys), recording.step(), serving).await
        }
        Command::Turn(name) => {
            let recording = recordings::stream(&name);
            let client = MendLayer::new().layer(recording.model(Manner::Obeys));
            let mut body = client.send(recording.request()).await?.into_body();
            while body.next_text().await?.is_some() {}
            let answer = body.whole_answer().await?;
            Ok(serde_json::from_str(answer.turn().ok_or("no turn")?)?)
        }
        Command::Queue(troubles) => {
            let Serving {
                provider, healthy, ..
            } = serving.as_ref().ok_or(IDLE)?;
            for trouble in troubles {
                provider.push(trouble.step(healthy.clone()));
            }
            Ok(Value::Null)
        }
        Command::Received => {
            let received = serving.as_ref().ok_or(IDLE)?.provider.received();
            let described = received
                .iter()
                .map(|request| json!(format!("{} {}", request.method(), request.uri())));
            Ok(described.collect())
        }
    }
}

#[tokio::main(worker_threads = 1)]
async fn main() -> Result<(), BoxError> {
    let mut serving = None;
    // Blocking is harmless here: the server runs on the worker thread.
    for line in stdin().lines() {
        println!(
            "{}",
            obey(serde_json::from_str(&line?)?, &mut serving).await?
        );
    }
    Ok(())
}
