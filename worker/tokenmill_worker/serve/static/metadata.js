// A model's metadata. It is fetched whole and searched here, and only one page of each array is ever drawn.

import { read } from "./api.js";
import { byId, debounced, element, empty, fill, pager, problem } from "./dom.js";
import { counted, hexBytes, visible, whole } from "./format.js";

const PAGE = 48;
const PREVIEW = 8;
const LONG_TEXT = 160;
let model;
let entries = null;

export async function showMetadata(name) {
  if (name === model) return;
  model = name;
  entries = null;
  fill(byId("key-count"));
  fill(byId("keys"), empty(name ? `Waiting for the metadata of ${name}…` : "No model is served yet."));
  if (!name) return;
  try {
    const text = await read(`api/metadata?${new URLSearchParams({ model: name })}`);
    if (name !== model) return;
    entries = entriesOf(parse(text));
    search();
  } catch (error) {
    if (name !== model) return;
    model = undefined;
    byId("keys").replaceChildren(
      problem(error),
      empty(element("button", { onclick: () => showMetadata(name) }, "Try again")),
    );
  }
}

/** A 64-bit integer would be rounded as a number. */
function parse(text) {
  if (!/[:,[]-?\d{16,}[,\]}]/.test(text)) return JSON.parse(text);
  const isRounded = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (key, value, context) => (isRounded(value) ? (context?.source ?? value) : value));
}

function entriesOf({ metadata, types, tensors, tokenizer = {} }) {
  const tensorText = ({ name, shape, type }) => `${name}  ${shape.join("×")} ${type}`;
  return [
    ...Object.entries(metadata).map(([key, value]) => entry(key, types[key], value)),
    ...Object.entries(tokenizer).map(([key, value]) => entry(key, "as llama.cpp resolves it", JSON.stringify(value))),
    ...(tensors.length ? [entry("tensors", "table", tensors.map(tensorText))] : []),
  ];
}

function entry(key, type, value) {
  const items = Array.isArray(value) ? value.map(textOf) : null;
  const text = items ? "" : textOf(value);
  // Searching the numbers of a score table would bury the tokens that were meant.
  const searched = items && (type === "array[string]" || items.length <= 10_000) ? items : [];
  return { key, type, text, items, folded: searched.map((item) => item.toLowerCase()) };
}

function textOf(value) {
  if (value.base64 !== undefined) return hexBytes(Array.from(atob(value.base64), (byte) => byte.charCodeAt(0)));
  return Array.isArray(value) ? JSON.stringify(value) : String(value);
}

// Byte-level BPE spells a byte that is not a printable character as one from U+0100 on.
const isPrintable = (byte) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
let unprintable = 0;
const BYTE_LETTERS = Array.from({ length: 256 }, (_, byte) =>
  String.fromCharCode(isPrintable(byte) ? byte : 256 + unprintable++),
);

/** The query as it is, and as SentencePiece and byte-level BPE store it. */
function spellings(query) {
  const asBytes = Array.from(new TextEncoder().encode(query), (byte) => BYTE_LETTERS[byte]).join("");
  return [...new Set([query, query.replaceAll(" ", "▁"), asBytes])];
}

/** The places of the items that match. The item of that index comes first, then those that are the query exactly. */
function matchesIn({ items, folded }, query) {
  const exact = spellings(query);
  const loose = exact.map((spelling) => spelling.toLowerCase());
  const first = /^\d+$/.test(query) && Number(query) < items.length ? [Number(query)] : [];
  const rest = [];
  folded.forEach((item, at) => {
    if (at !== first[0] && loose.some((spelling) => item.includes(spelling)))
      (exact.includes(items[at]) ? first : rest).push(at);
  });
  return first.concat(rest);
}

function search() {
  if (!entries) return;
  const query = byId("search").value;
  const has = (text) => text.toLowerCase().includes(query.toLowerCase());
  const rows = entries.flatMap((found) => {
    const places = query && found.items ? matchesIn(found, query) : [];
    return places.length || has(found.key) || has(found.text) ? [row(found, places)] : [];
  });
  fill(byId("key-count"), query ? `${whole(rows.length)} of ${whole(entries.length)}` : whole(entries.length));
  byId("keys").replaceChildren(...(rows.length ? rows : [empty(`Nothing matches “${query}”.`)]));
}

function row({ key, type, text, items }, places) {
  const value = items ? arrayView(items, places) : textView(visible(text));
  return element("div.entry", element("div", element("div.mono", visible(key)), element("div.muted", type)), value);
}

function textView(text) {
  if (text.length <= LONG_TEXT) return element("div.mono.value", text);
  return element("details", element("summary.mono", `${text.slice(0, LONG_TEXT / 2)}…`), element("pre", text));
}

function arrayView(items, places) {
  const total = places.length || items.length;
  const page = element("div");
  function go(offset) {
    const shown = Array.from({ length: Math.min(PAGE, total - offset) }, (_, at) => places[offset + at] ?? offset + at);
    const cells = shown.map((at) =>
      element("li", element("span.muted", String(at)), element("span.value", visible(items[at]))),
    );
    page.replaceChildren(element("ol.items.mono", cells), total > PAGE ? pager(offset, PAGE, total, go) : "");
  }
  go(0);
  const preview = visible(
    items
      .slice(0, PREVIEW)
      .join(", ")
      .slice(0, LONG_TEXT / 2),
  );
  const summary = places.length
    ? [`${whole(total)} of ${counted(items.length, "item")} match`]
    : [`${counted(total, "item")}: `, element("span.muted.mono", preview)];
  return element("details", { open: places.length > 0 }, element("summary", summary), page);
}

byId("search").addEventListener("input", debounced(search));
