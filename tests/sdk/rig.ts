// The scripted provider and the gateway, as child processes that end with the test.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";

/** A command of `provider.rs`, whose enums are the schema. */
export type Script = Record<string, unknown> | string;

export interface Provider {
  url: string;
  /** Sends one command, and gives its result. */
  ask<Result>(command: Script): Promise<Result>;
}

function run(test: TestContext, variable: string, flags: string[]) {
  const program = process.env[variable];
  assert(program, `${variable} names the built program`);
  const child = spawn(program, flags, { stdio: ["pipe", "pipe", "inherit"] });
  test.after(() => child.kill("SIGKILL"));
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const readLine = async (): Promise<string> => {
    const line = await lines.next();
    assert(!line.done, `${program} has ended`);
    return line.value;
  };
  return { stdin: child.stdin, readLine };
}

/** Runs the program at TOWER_MEND_SDK_PROVIDER, with a command that says what to serve. */
export async function provider(test: TestContext, serve: Script): Promise<Provider> {
  const { stdin, readLine } = run(test, "TOWER_MEND_SDK_PROVIDER", []);
  const ask = async <Result>(command: Script): Promise<Result> => {
    stdin.write(`${JSON.stringify(command)}\n`);
    return JSON.parse(await readLine());
  };
  return { url: await ask(serve), ask };
}

/** Runs the program at TOWER_MEND_GATEWAY, and gives its URL. */
export async function gateway(test: TestContext, upstream: string, ...flags: string[]) {
  const base = ["--listen", "127.0.0.1:0", "--upstream", upstream, "--backoff", "1ms"];
  const { readLine } = run(test, "TOWER_MEND_GATEWAY", [...base, ...flags]);
  return (await readLine()).replace("listening on ", "");
}
