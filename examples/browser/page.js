// The answer's name is kept in the page's address, so a reload follows the same answer again.

const element = (/** @type {string} */ id) =>
  /** @type {HTMLElement} */ (document.getElementById(id));
const [answer, state] = [element("answer"), element("state")];
const url = () => `/answers/${location.hash.slice(1)}`;

/** @param {string} words @param {boolean} isOver */
function show(words, isOver) {
  state.textContent = words;
  element("stop").toggleAttribute("disabled", isOver);
  element("ask").toggleAttribute("disabled", !isOver);
}

function follow() {
  // It reconnects by itself, and sends the id of the last event that it had.
  const source = new EventSource(url());
  const end = (/** @type {string} */ words) => {
    source.close();
    show(words, true);
  };
  let finish = "stop";
  source.onopen = () => show("Answering", false);
  source.onmessage = (event) => {
    const piece = JSON.parse(event.data);
    answer.append(piece.text);
    finish = piece.finish ?? finish;
  };
  source.addEventListener("end", () => end(`Finished: ${finish}`));
  source.addEventListener("failed", (event) => end(`Incomplete: ${event.data}`));
  source.onerror = () => {
    if (source.readyState === EventSource.CLOSED) end("Incomplete: the server refused");
    else show("Reconnecting", false);
  };
}

const form = document.forms[0];
form.onsubmit = async (submit) => {
  submit.preventDefault();
  history.replaceState(null, "", `#${crypto.randomUUID()}`);
  answer.textContent = "";
  show("Asking", false);
  // If this fails, following says why.
  const body = new FormData(form).get("prompt");
  await fetch(url(), { method: "PUT", body }).catch(() => {});
  follow();
};
element("stop").onclick = () => fetch(url(), { method: "DELETE" });

if (!(await cookieStore.get("session"))) await cookieStore.set("session", crypto.randomUUID());
if (location.hash) follow();
else show("Ready", true);
