//! Claude Code and Codex, each with a cleared environment and a scratch home. Nothing is set but the
//! gateway's address, a dummy key, and leave to run the shell without a person's approval.

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::process::Command;
use tower_mend_test::{Answer, Api, Received};

use crate::support::in_time;

pub(super) const KEY: &str = "dummy-key";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Agent {
    ClaudeCode,
    Codex,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Session {
    New,
    Resumed,
}

impl Agent {
    pub(super) fn api(self) -> Api {
        match self {
            Self::ClaudeCode => Api::Anthropic,
            Self::Codex => Api::Responses,
        }
    }

    /// `answer`, and then a call that runs `command` with a tool that `request` offers.
    pub(super) fn call_shell(self, answer: Answer, command: &str, request: &Received) -> Answer {
        // Codex's model reaches the shell through a script, which is a custom tool's input.
        let arguments = json!({"cmd": command});
        let script = format!("text((await tools.exec_command({arguments})).output)");
        match self {
            Self::ClaudeCode => answer.tool_call("Bash", json!({"command": command}).to_string()),
            Self::Codex if request.api() == Some(self.api()) => answer.native(json!({
                "type": "custom_tool_call", "id": "ctc_exec", "call_id": "call_exec",
                "status": "completed", "name": "exec", "input": script,
            })),
            Self::Codex => {
                let name = name_ending_in("exec", &request.json()["tools"]);
                let name = name.expect("the translation offers Codex's `exec`");
                answer.tool_call(name, json!({"input": script}).to_string())
            }
        }
    }

    /// Runs it on `task`, with `home` as its home and its working directory.
    pub(super) async fn run(
        self,
        gateway: SocketAddr,
        home: &Path,
        session: Session,
        task: &str,
    ) -> Output {
        // By default both also call their makers. They must go through this proxy, which refuses.
        let dead_end = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = format!("http://{}", dead_end.local_addr().unwrap());
        let mut command = Command::new("node");
        command
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", home)
            .envs(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &proxy)))
            .env("NO_PROXY", "127.0.0.1")
            .current_dir(home)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        match self {
            Self::ClaudeCode => claude_code(&mut command, gateway, session, task),
            Self::Codex => codex(&mut command, gateway, session, task),
        }
        let refuse = async {
            loop {
                let (mut socket, _) = dead_end.accept().await.unwrap();
                _ = socket.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
            }
        };
        tokio::select! {
            output = in_time(command.output()) => output.unwrap(),
            never = refuse => never,
        }
    }
}

fn name_ending_in<'a>(ending: &str, tools: &'a Value) -> Option<&'a str> {
    let within = |inner| name_ending_in(ending, inner);
    match tools {
        Value::Array(values) => values.iter().find_map(within),
        Value::Object(fields) => (tools["name"].as_str())
            .filter(|name| name.ends_with(ending))
            .or_else(|| fields.values().find_map(within)),
        _ => None,
    }
}

fn installed(file: &str) -> PathBuf {
    let folder = env::var_os("TOWER_MEND_AGENTS")
        .expect("TOWER_MEND_AGENTS names a folder where tests/package.json is installed");
    Path::new(&folder).join("node_modules").join(file)
}

fn claude_code(command: &mut Command, gateway: SocketAddr, session: Session, task: &str) {
    command
        .arg(installed("@anthropic-ai/claude-code/cli-wrapper.cjs"))
        .args(["--print", task, "--allowedTools", "Bash"])
        .args((session == Session::Resumed).then_some("--continue"))
        .env("ANTHROPIC_BASE_URL", format!("http://{gateway}"))
        .env("ANTHROPIC_API_KEY", KEY);
}

fn codex(command: &mut Command, gateway: SocketAddr, session: Session, task: &str) {
    command
        .arg(installed("@openai/codex/bin/codex.js"))
        .args([
            "exec",
            "--skip-git-repo-check",
            "--sandbox",
            "workspace-write",
        ])
        .args([
            "--config",
            &format!("openai_base_url='http://{gateway}/v1'"),
        ])
        .args(
            ["resume", "--last"]
                .iter()
                .filter(|_| session == Session::Resumed),
        )
        .arg(task)
        .env("CODEX_API_KEY", KEY);
}
