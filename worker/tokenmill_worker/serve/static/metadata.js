// A model's metadata. It is fetched whole and searched here, and only one page of each array is ever drawn.

import { isTransient, read } from "./api.js";
import { byId, debounced, element, empty, fill, pager, problem } from "./dom.js";
import { counted, hexBytes, visible, whole } from "./format.js";

const PAGE = 48;
const PREVIEW = 8;
const LONG_TEXT = 160;
let identity;
let request = null;
let entries = null;

/** Called with each status, so a request that met an outage is sent again once that is over. */
export async function showMetadata(model) {
  if (model.identity === identity) return;
  identity = model.identity;
  request?.abort();
  const { signal } = (request = new AbortController());
  entries = null;
  fill(byId("key-count"));
  fill(byId("keys"), empty(model.name ? `Waiting for the metadata of ${model.name}…` : "No model is served yet."));
  if (!model.name) return;
  try {
    entries = entriesOf(parse(await read(`api/metadata?${new URLSearchParams({ model: model.name })}`, { signal })));
    search();
  } catch (error) {
    if (signal.aborted) return;
    if (isTransient(error)) identity = undefined;
    fill(byId("keys"), problem(error));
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
  const readers = metadata["tokenizer.ggml.model"] === "gpt2" ? byteLevelReaders(metadata) : {};
  return [
    ...Object.entries(metadata).map(([key, value]) => ({ ...entry(key, types[key], value), reader: readers[key] })),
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

const BYTE_OF = new Map(BYTE_LETTERS.map((letter, byte) => [letter, byte]));
const NORMAL_TOKEN = 1;

/** The text that a byte-level spelling stands for, in quotes, or its bytes if they are not whole characters. */
function unescaped(spelling) {
  const bytes = Array.from(spelling, (letter) => BYTE_OF.get(letter));
  if (bytes.includes(undefined)) return JSON.stringify(spelling);
  try {
    return JSON.stringify(new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(Uint8Array.from(bytes)));
  } catch {
    return hexBytes(bytes);
  }
}

/** For each array that holds such spellings, what an item means. Control and added tokens are stored as they read. */
function byteLevelReaders(metadata) {
  const isNormal = (at) => (metadata["tokenizer.ggml.token_type"]?.[at] ?? NORMAL_TOKEN) === NORMAL_TOKEN;
  const isEscaped = (item) => /[^ -~]/.test(item);
  return {
    "tokenizer.ggml.tokens": (item, at) => isEscaped(item) && isNormal(at) && unescaped(item),
    "tokenizer.ggml.merges": (item) => isEscaped(item) && item.split(" ").map(unescaped).join(" "),
  };
}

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
  // A key's words may be typed with spaces, in any order.
  const words = query.toLowerCase().match(/\S+/g) ?? [query];
  const isKey = (key) => words.every((word) => key.toLowerCase().includes(word));
  const rows = entries.flatMap((found) => {
    const places = query && found.items ? matchesIn(found, query) : [];
    return places.length || isKey(found.key) || has(found.text) ? [row(found, places)] : [];
  });
  fill(byId("key-count"), query ? `${whole(rows.length)} of ${whole(entries.length)}` : whole(entries.length));
  byId("keys").replaceChildren(...(rows.length ? rows : [empty(`Nothing matches “${query}”.`)]));
}

function row({ key, type, text, items, reader }, places) {
  const value = items ? arrayView(items, places, reader) : textView(visible(text));
  return element("div.entry", element("div", element("div.mono", visible(key)), element("div.muted", type)), value);
}

function textView(text) {
  if (text.length <= LONG_TEXT) return element("div.mono.value", text);
  return element("details", element("summary.mono", `${text.slice(0, LONG_TEXT / 2)}…`), element("pre", text));
}

function arrayView(items, places, reader) {
  const total = places.length || items.length;
  const page = element("div");
  function go(offset) {
    const shown = Array.from({ length: Math.min(PAGE, total - offset) }, (_, at) => places[offset + at] ?? offset + at);
    const cells = shown.map((at) => {
      const meaning = reader?.(items[at], at);
      const spelling = element("span.value", visible(items[at]));
      return element("li", element("span.muted", String(at)), spelling, meaning && element("bdi", visible(meaning)));
    });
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
