// A text, and its tokens in colour.

import { isTransient, post } from "./api.js";
import { byId, debounced, element, empty, fill, problem } from "./dom.js";
import { counted, whole } from "./format.js";
import { idSpans, tokenSpans } from "./tokens.js";

const MAX_SHOWN = 10_000;
let model = {};
// The request that is under way, as an AbortController.
let request = null;
let outdated = false;

/** Called with each status, so a request that met an outage is sent again once that is over. */
export function showPlayground(chosen) {
  if (chosen.identity !== model.identity) {
    model = chosen;
    request?.abort();
    show({ tokens: "" });
    refresh();
  } else if (outdated) refresh();
}

// One request at a time: replies stay in order, and fast typing queues no jobs.
async function refresh() {
  outdated = true;
  if (request) return;
  outdated = false;
  const { signal } = (request = new AbortController());
  const error = await tokenize(signal).catch((thrown) => thrown);
  request = null;
  if (error && !signal.aborted) show({ tokens: problem(error) });
  if (outdated) refresh();
  else outdated = Boolean(error) && isTransient(error);
}

async function tokenize(signal) {
  if (!model.name) return show({ tokens: empty("No model is served yet. Start a worker, and it appears here.") });
  const text = byId("text").value;
  const body = {
    model: model.name,
    documents: [text],
    add_special: byId("add-special").checked,
    parse_special: byId("parse-special").checked,
    pieces: true,
    find_controls: true,
  };
  const slow = setTimeout(() => show({ tokens: empty(`Waiting for a worker that serves ${body.model}…`) }), 1500);
  const reply = await post("api/tokenize", body, { signal }).finally(() => clearTimeout(slow));
  const { documents, controls, warning } = reply;
  const { tokens, pieces } = documents[0];
  const shown = tokens.slice(0, MAX_SHOWN);
  const notes = [
    warning,
    controls.length && `${controls.slice(0, 3).join(", ")} stayed text, since control tokens are not recognised.`,
    tokens.length > MAX_SHOWN && `The first ${whole(MAX_SHOWN)} tokens are shown.`,
  ];
  show({
    count: `${counted(tokens.length, "token")} · ${counted(new Blob([text]).size, "byte")}`,
    note: notes.filter(Boolean).join(" "),
    tokens: shown.length ? tokenSpans(shown, pieces) : empty("No tokens."),
    ids: idSpans(shown, pieces),
  });
}

function show({ count = "", note = "", tokens, ids = [] }) {
  fill(byId("token-count"), count);
  fill(byId("token-note"), note);
  byId("token-note").hidden = !note;
  fill(byId("tokens"), tokens);
  fill(byId("ids"), ids);
}

for (const id of ["text", "add-special", "parse-special"]) byId(id).addEventListener("input", debounced(refresh));
