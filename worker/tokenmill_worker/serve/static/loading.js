// Requests whose replies are drawn. A failed one is sent again, so that its error goes when the cause does.

import { element, fill, problem } from "./dom.js";

const RETRY_MILLISECONDS = 2000;
// The request itself is at fault, or is too costly to repeat unasked.
const FINAL = [400, 413, 500, 504];

/** The reply to `ask()`, however many tries it takes. Null once `signal` is aborted, or after a final error. */
async function persist(ask, signal, showError) {
  while (!signal.aborted) {
    try {
      const reply = await ask();
      return signal.aborted ? null : reply;
    } catch (error) {
      if (signal.aborted) break;
      showError(error);
      if (FINAL.includes(error.status)) break;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
  }
  return null;
}

/** A function that gives a new signal at each call, and aborts the one before. All end with `lifetime`. */
function latest(lifetime) {
  let last = null;
  return () => {
    last?.abort();
    return AbortSignal.any([lifetime, (last = new AbortController()).signal]);
  };
}

/** A function that draws the reply to `ask(signal)` in `node`. Only its latest call counts. */
export function loader(node, lifetime) {
  const nextSignal = latest(lifetime);
  return async (ask, draw) => {
    const signal = nextSignal();
    node.classList.add("stale");
    const reply = await persist(
      () => ask(signal),
      signal,
      (error) => {
        node.classList.remove("stale");
        fill(node, problem(error));
      },
    );
    if (reply === null) return;
    node.classList.remove("stale");
    node.replaceChildren(...element("div", draw(reply)).childNodes);
  };
}

/** Goes through a dataset a stretch at a time. Its `node` shows the progress, and a button to stop and go on. */
export function scanner(lifetime) {
  const nextSignal = latest(lifetime);
  const bar = element("progress", { ariaLabel: "Progress" });
  const [label, button, errors] = [element("span.muted"), element("button", { type: "button" }), element("div")];
  const controls = element("div.scan", bar, label, button);
  const node = element("div", { hidden: true }, controls, errors);
  // `ask(resume, signal)` requests a stretch, and `take` gets each reply.
  let scan;

  function show(state, action, onclick) {
    node.hidden = false;
    bar.value = scan.progress;
    fill(label, state);
    fill(button, action);
    button.onclick = onclick;
  }
  const percent = () => `${Math.floor(scan.progress * 100)}%`;

  function stop() {
    nextSignal();
    show(`Stopped at ${percent()}`, "Go on", run);
  }

  async function run() {
    const signal = nextSignal();
    do {
      controls.hidden = false;
      fill(errors);
      show(`${percent()} read`, "Stop", stop);
      const ask = () => scan.ask(scan.resume, signal);
      const reply = await persist(ask, signal, (error) => fill(errors, problem(error)));
      if (signal.aborted) return;
      if (reply === null) return void (controls.hidden = true);
      Object.assign(scan, { resume: reply.resume, progress: reply.progress });
      scan.take(reply);
    } while (scan.resume !== null);
    node.hidden = true;
  }

  function clear() {
    nextSignal();
    node.hidden = true;
  }

  function start(ask, take, { waits = false } = {}) {
    scan = { ask, take, resume: null, progress: 0 };
    if (waits) show("This reads the whole dataset.", "Count", run);
    else run();
  }
  return { node, start, clear };
}
