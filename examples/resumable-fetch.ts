/** A `fetch` that names each POST, and reconnects until it has the whole response. */
export const resumableFetch: typeof fetch = async (input, init) => {
  const request = new Request(input, init);
  if (request.method !== "POST") return fetch(request);
  const [headers, body] = [new Headers(request.headers), await request.arrayBuffer()];
  if (!headers.has("idempotency-key")) headers.set("idempotency-key", crypto.randomUUID());
  const isStream = (it: Response) => it.headers.get("content-type")?.includes("event-stream");
  const cancelled = new AbortController();
  const signal = AbortSignal.any([request.signal, cancelled.signal]);
  let [lastId, tries] = ["0", 0];

  async function connect(): Promise<Response> {
    for (;;) {
      await new Promise((wake) => setTimeout(wake, Math.min(100 * (2 ** tries - 1), 5000)));
      const isLastTry = ++tries > (lastId === "0" ? 5 : 60);
      headers.set("last-event-id", lastId);
      try {
        const response = await fetch(request, { ...init, headers, body, signal });
        if (!isStream(response)) await response.clone().arrayBuffer();
        const isFinal = isLastTry || response.headers.get("x-should-retry") === "false";
        if (isFinal || ![502, 503, 504].includes(response.status)) return response;
      } catch (error) {
        if (isLastTry || signal.aborted) throw error;
      }
    }
  }

  async function* events(response: Response): AsyncGenerator<string> {
    for (; response.status !== 204; response = await connect()) {
      if (!response.ok || !response.body) throw new Error(await response.text());
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let unread = "";
      try {
        for (;;) {
          // The gateway sends a keep-alive every 15 s, so a longer silence is a dead connection.
          const { promise: silence, reject } = Promise.withResolvers<never>();
          const timer = setTimeout(reject, 45_000);
          const read = Promise.race([reader.read(), silence]);
          const { value } = await read.finally(() => clearTimeout(timer));
          if (value === undefined) break;
          unread += value;
          // Only whole events with an id are passed on, and without it.
          for (const [match, id, event] of unread.matchAll(/.*?^id: (\S+)\n(.*?\n\r?\n)/gmsy)) {
            [lastId, tries, unread] = [id, 0, unread.slice(match.length)];
            yield event;
          }
        }
        // An error before the first event, or a server that gives no ids: the SDK reads it as it is.
        if (lastId === "0" && !unread.includes("replica is stopping")) return yield unread;
      } catch (error) {
        if (lastId === "0" && tries > 5) throw error;
      } finally {
        reader.cancel().catch(() => {});
      }
    }
  }

  const first = await connect();
  if (!first.ok || !isStream(first)) return first;
  const source = events(first);
  const stream = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { value, done } = await source.next();
      if (done) controller.close();
      else controller.enqueue(new TextEncoder().encode(value));
    },
    cancel: () => cancelled.abort(),
  });
  return new Response(stream, first);
};
