// Each SDK holds one conversation through a cut, a handoff to another dialect, and two more turns.
// Both providers refuse what the hosted APIs refuse.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { CLIENTS, DIALECTS, TOOL_RESULT } from "./clients.ts";
import { gateway, type Provider, provider } from "./rig.ts";

const TEXT =
  "The tide came in over the flats — 潮水来了 🌊 — and lifted each boat off the mud in turn.";
const CALL: [string, unknown] = ["tides", { port: "Wells-next-the-Sea", days: 2 }];
const ANSWER = {
  serve_strictly: [{ reasoning: "Tides, then." }, { text: TEXT }, { tool_call: CALL }],
};
const QUESTIONS = ["First?", "Second?", "Third?", "Fourth?", "Fifth?"];
const CUT = { reset_after_text: 50 };

/** Checks that the model's last request had each of the first `turns` turns, whole and once. */
async function assertHasHistory(model: Provider, turns: number) {
  const strings: string[] = [];
  JSON.stringify(await model.ask("last_conversation"), (key, value) => {
    // Google's SDK sends a streamed text back in its pieces, with these between them.
    if (typeof value === "string" && key !== "role" && key !== "thoughtSignature") {
      strings.push(value);
    }
    return value;
  });
  const read = strings.join("");
  const count = (text: string) => read.split(text).length - 1;
  assert.deepEqual(QUESTIONS.slice(0, turns + 1).map(count), Array(turns + 1).fill(1), read);
  assert.deepEqual([TEXT, TOOL_RESULT].map(count), [turns, turns], read);
}

for (const [name, client] of Object.entries(CLIENTS)) {
  for (const dialect of DIALECTS.filter((other) => other !== client.dialect)) {
    test(`${name}, with a backup that speaks ${dialect}`, async (t) => {
      const [primary, backup] = await Promise.all([provider(t, ANSWER), provider(t, ANSWER)]);
      const route = `url=${backup.url}/v1,model=gemini-3-or-any,dialect=${dialect}`;
      const ask = client.start(
        await gateway(t, primary.url, "--route", route, "--cooldown", "1ms"),
      );
      const questions = QUESTIONS.values();
      const takeTurn = async () => {
        const { text, calls } = await ask(`${questions.next().value}`);
        assert.deepEqual([text, calls], [TEXT, [CALL]]);
      };

      await primary.ask({ queue: [CUT] });
      await takeTurn();
      assert.deepEqual(await backup.ask("received"), []);

      await primary.ask({ queue: [CUT] });
      await primary.ask({ outage: true });
      await takeTurn();

      await takeTurn();
      await assertHasHistory(backup, 2);

      await primary.ask({ outage: false });
      await sleep(50);
      await takeTurn();
      await assertHasHistory(primary, 3);
      await takeTurn();
      await assertHasHistory(primary, 4);

      for (const model of [primary, backup]) {
        assert.deepEqual(await model.ask("rejections"), []);
      }
    });
  }
}
