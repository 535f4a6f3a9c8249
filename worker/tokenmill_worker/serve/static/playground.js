// A text, and its tokens in colour.

import { post } from "./api.js";
import { byId, debounced, element, empty, fill, problem } from "./dom.js";
import { counted, hexBytes, visible, whole } from "./format.js";

const MAX_SHOWN = 10_000;
const COLOURS = 6;
let model = null;
let busy = false;
let outdated = false;

export function showPlayground(name) {
  model = name;
  refresh();
}

// One request at a time: replies stay in order, and fast typing queues no jobs.
async function refresh() {
  outdated = true;
  if (busy) return;
  busy = true;
  while (outdated) {
    outdated = false;
    await tokenize().catch((error) => show({ tokens: problem(error) }));
  }
  busy = false;
}

async function tokenize() {
  if (!model) return show({ tokens: empty("No model is served yet. Start a worker, and it appears here.") });
  const text = byId("text").value;
  const slow = setTimeout(() => show({ tokens: empty(`Waiting for a worker that serves ${model}…`) }), 1500);
  const { documents, controls } = await post("api/tokenize", {
    model,
    documents: [text],
    add_special: byId("add-special").checked,
    parse_special: byId("parse-special").checked,
    pieces: true,
    find_controls: true,
  }).finally(() => clearTimeout(slow));
  const { tokens, pieces } = documents[0];
  const shown = tokens.slice(0, MAX_SHOWN);
  const notes = [
    controls.length && `${controls.slice(0, 3).join(", ")} stayed text, since control tokens are not recognised.`,
    tokens.length > MAX_SHOWN && `The first ${whole(MAX_SHOWN)} tokens are shown.`,
  ];
  const coloured = (selector, at, title, content) => element(`${selector}.colour-${at % COLOURS}`, { title }, content);
  const labels = labelsOf(pieces.slice(0, MAX_SHOWN));
  show({
    count: `${counted(tokens.length, "token")} · ${counted(new Blob([text]).size, "byte")}`,
    note: notes.filter(Boolean).join(" "),
    tokens: shown.length ? shown.map((id, at) => coloured("span.token", at, id, labels[at])) : empty("No tokens."),
    ids: shown.map((id, at) => coloured("span.id", at, spelled(pieces[at]), `${id} `)),
  });
}

const spelled = (piece) => (typeof piece === "string" ? JSON.stringify(piece) : hexBytes(piece));

/** A character that takes several tokens is shown in the one that completes it, and the others show a dot. */
function labelsOf(pieces) {
  const encoder = new TextEncoder();
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return pieces.map((piece) => {
    const bytes = typeof piece === "string" ? encoder.encode(piece) : Uint8Array.from(piece);
    return visible(decoder.decode(bytes, { stream: true })).replaceAll("\n", "↵\n") || element("span.muted", "·");
  });
}

function show({ count = "", note = "", tokens, ids = [] }) {
  fill(byId("token-count"), count);
  fill(byId("token-note"), note);
  byId("token-note").hidden = !note;
  fill(byId("tokens"), tokens);
  fill(byId("ids"), ids);
}

byId("playground").addEventListener("input", debounced(refresh));
