// What comes with a mended text, as each SDK reads it from a gateway on its defaults.

import assert from "node:assert/strict";
import { test } from "node:test";
import { CLIENTS, type Reply } from "./clients.ts";
import { gateway, provider } from "./rig.ts";

const FIRST = "The tide came in over the flats, and lifted each boat off the mud in turn. ";
const SECOND = "It swung them all to face the open sea before the first of the crews was awake.";
const ANSWER = { serve_strictly: [{ text: FIRST + SECOND }] };
const LATE_CUT = { reset_after_text: FIRST.length + 40 };
const DOWN = { status: 503 };

for (const [name, client] of Object.entries(CLIENTS)) {
  test(`${name}: a cut in reasoning throws, or leaves a history that is taken`, async (t) => {
    const thought = { reasoning: "They ask about the tide, so I will look it up." };
    if (name === "@ai-sdk/openai's Chat") {
      return t.skip("it reads no reasoning, so it sends the request again after seconds");
    }
    const model = await provider(t, { serve_strictly: [thought, { text: FIRST }] });
    const url = await gateway(t, model.url);
    let throws = false;
    for (let events = 1; events < 9; events++) {
      await model.ask({ queue: [{ cut_after_events: events }] });
      const ask = client.start(url);
      const reply = await ask("First?").catch((error) => {
        assert.match(error.message, /--mend-cut-reasoning/);
        throws = true;
      });
      if (reply) {
        assert.equal(reply.text, FIRST);
        // The gateway would hide our own signature from the provider.
        assert.doesNotMatch(JSON.stringify(reply.turn), /tower-mend/);
        await ask("Second?");
      }
    }
    assert.deepEqual(await model.ask("rejections"), []);
    // Gemini signs what follows its reasoning, and the others the reasoning itself.
    assert.equal(throws, client.dialect !== "gemini");
  });

  test(`${name}: a handoff names the backup and counts the whole answer`, async (t) => {
    const [primary, backup] = await Promise.all([provider(t, ANSWER), provider(t, ANSWER)]);
    const dialect = client.dialect === "chat" ? "anthropic" : "chat";
    const route = `url=${backup.url}/v1,model=backup,dialect=${dialect}`;
    const url = await gateway(t, primary.url, "--route", route, "--tries", "1");
    const replyAfter = async (...queue: object[]) => {
      await primary.ask({ queue });
      return client.start(url)("First?");
    };
    const unbroken = await replyAfter();
    const moved = await replyAfter(DOWN);
    const mended = await replyAfter(LATE_CUT, DOWN);

    assert.deepEqual([moved.text, mended.text], [FIRST + SECOND, FIRST + SECOND]);
    // Vercel's SDK keeps the first model that a stream names, and reads none from Gemini.
    assert.equal(moved.model, name === "@ai-sdk/google" ? unbroken.model : "backup");
    assert.equal(mended.model, name.startsWith("@ai-sdk") ? unbroken.model : "backup");
    for (const side of [0, 1]) {
      // Each provider counts the same request in its own way.
      const isNear = ({ usage }: Reply) =>
        Math.abs(Number(mended.usage[side]) / Number(usage[side]) - 1) <= 0.25;
      assert([unbroken, moved].some(isNear), `${mended.usage} for ${unbroken.usage}`);
    }
  });

  test(`${name}: citations from both sides of a cut arrive`, async (t) => {
    const [flats, boats] = ["flats", "boats"].map((it) => ({
      cite: `https://tides.example/${it}`,
    }));
    const model = await provider(t, { serve: [{ text: FIRST }, flats, { text: SECOND }, boats] });
    const url = await gateway(t, model.url);
    const unbroken = await client.start(url)("First?");
    await model.ask({ queue: [LATE_CUT] });
    const mended = await client.start(url)("First?");

    assert.equal(unbroken.citations.length, 2);
    assert.deepEqual([mended.text, mended.citations], [unbroken.text, unbroken.citations]);
    assert((await model.ask<string[]>("received")).length > 2, "the cut did not strike");
  });
}
