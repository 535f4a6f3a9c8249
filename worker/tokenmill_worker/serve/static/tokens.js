// Tokens in colour.

import { element } from "./dom.js";
import { hexBytes, visible } from "./format.js";

const COLOURS = 6;

const coloured = (selector, at, title, content) => element(`${selector}.colour-${at % COLOURS}`, { title }, content);
const spelled = (piece) => (typeof piece === "string" ? JSON.stringify(piece) : hexBytes(piece));

/** A character that takes several tokens is shown in the one that completes it, and the others show a dot. */
export function tokenSpans(ids, pieces, mask = null) {
  const encoder = new TextEncoder();
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return ids.map((id, at) => {
    const bytes = typeof pieces[at] === "string" ? encoder.encode(pieces[at]) : Uint8Array.from(pieces[at]);
    const text = visible(decoder.decode(bytes, { stream: true })).replaceAll("\n", "↵\n");
    const role = mask ? (mask[at] ? ".learnt" : ".unlearnt") : "";
    return coloured(`span.token${role}`, at, id, text || element("span.muted", "·"));
  });
}

export const idSpans = (ids, pieces) => ids.map((id, at) => coloured("span.id", at, spelled(pieces[at]), `${id} `));
