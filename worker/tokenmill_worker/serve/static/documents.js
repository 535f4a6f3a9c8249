// A dataset's documents: a search, a page of its hits, and one document's tokens.

import { card, element, empty, facts, fill, pager, place } from "./dom.js";
import { counted, share, visible, whole } from "./format.js";
import { linked, linkedNumber, remember } from "./link.js";
import { loader, scanner } from "./loading.js";
import { tokenSpans } from "./tokens.js";

const HIT_PAGE = 5;
const TOKEN_PAGE = 2000;

/** `search(where)` finds the documents that meet a condition. */
export function documents(dataset) {
  const viewer = documentViewer(dataset, (index) => list.mark(index));
  const list = documentList(dataset, (index) => {
    viewer.go(index);
    viewer.node.scrollIntoView({ block: "nearest" });
  });
  const finder = documentFinder(dataset, list);
  viewer.go(Math.min(linkedNumber("document"), dataset.documents - 1));
  const searchCard = card(["Documents", finder.count], finder.form, finder.progress, list.node);
  function search(where) {
    finder.search("where", where);
    searchCard.scrollIntoView({ block: "start" });
  }
  return { node: element("div.columns.even", searchCard, viewer.node), search };
}

function documentFinder(dataset, list) {
  const scan = scanner(dataset.signal);
  const count = element("span.found", { role: "status" });
  const kind = element(
    "select",
    { ariaLabel: "Search by", onchange: hint },
    element("option", { value: "phrase", disabled: !dataset.has_text }, "Phrase"),
    element("option", { value: "where" }, "SQL"),
  );
  const input = element("input", { type: "search", ariaLabel: "Search", spellcheck: false });
  // Clearing the field shows all documents again.
  input.oninput = () => input.value || search(kind.value, "");

  function hint() {
    const example = dataset.has_text ? "length > 100 AND _language = 'en'" : "length > 100";
    input.placeholder = kind.value === "phrase" ? "Words to find, in any case" : example;
  }

  function search(field, text, offset = 0) {
    [kind.value, input.value] = [field, text];
    hint();
    remember({ phrase: "", where: "", [field]: text });
    fill(count);
    if (!text) {
      scan.clear();
      return list.show({ size: dataset.documents, isWhole: true, at: (number) => number }, offset);
    }
    const found = [];
    const hits = { size: 0, isWhole: false, at: (number) => found[number], phrase: field === "phrase" ? text : "" };
    list.show(hits, offset);
    scan.start(
      (resume, signal) => dataset.post("search", { [field]: text, resume }, signal),
      (reply) => {
        found.push(...reply.documents);
        Object.assign(hits, { size: found.length, isWhole: reply.resume === null });
        const listed = reply.found > found.length ? `; the first ${whole(found.length)} are listed` : "";
        const part = hits.isWhole ? `(${share(reply.found, dataset.documents)})` : "so far";
        fill(count, `${whole(reply.found)} found ${part}${listed}`);
        list.refresh();
      },
    );
  }

  function onsubmit(event) {
    event.preventDefault();
    search(kind.value, input.value);
  }
  const field = linked().has("where") || !dataset.has_text ? "where" : "phrase";
  search(field, linked().get(field) ?? "", linkedNumber("hit"));
  const form = element("form.toolbar.close", { onsubmit }, kind, input, element("button.primary", "Find"));
  return { form, count, progress: scan.node, search };
}

/** Pages through `hits`, which may still grow: it has a `size`, and gives the document `at` each place. */
function documentList(dataset, open) {
  const [rows, foot] = [element("div.hits", empty("Reading…")), element("div.foot")];
  const load = loader(rows, dataset.signal);
  let hits, offset, drawn, current;

  function show(shown, start) {
    [hits, offset, drawn] = [shown, start - (start % HIT_PAGE), null];
    refresh();
  }

  function refresh() {
    if (hits.isWhole && offset >= hits.size) offset = 0;
    remember({ hit: offset });
    const length = Math.max(0, Math.min(HIT_PAGE, hits.size - offset));
    const indexes = Array.from({ length }, (_, number) => hits.at(offset + number));
    foot.replaceChildren(length ? pager(offset, HIT_PAGE, hits.size, (start) => show(hits, start)) : "");
    const wanted = length || hits.isWhole;
    if (wanted === drawn) return;
    drawn = wanted;
    if (!length) return load(async () => hits.isWhole, drawNone);
    const request = { documents: indexes, phrase: hits.phrase };
    load(
      (signal) => dataset.post("excerpts", request, signal),
      ({ excerpts }) => excerpts.map(drawHit),
    );
  }

  const drawNone = (isWhole) => isWhole && empty("No document matches.");

  function drawHit({ index, length, source, before, match, after }) {
    const where = `${visible(source.file.split("/").pop())}, line ${whole(source.line)}`;
    return element(
      "button.hit",
      { value: index, ariaCurrent: String(index === current), onclick: () => open(index) },
      element("span.muted", element("strong", `${index}`), ` · ${counted(length, "token")} · ${where}`),
      element("span.excerpt", visible(before), match && element("mark", visible(match)), visible(after)),
    );
  }

  function mark(index) {
    current = index;
    for (const hit of rows.querySelectorAll(".hit")) hit.ariaCurrent = String(Number(hit.value) === index);
  }
  return { node: element("div", rows, foot), show, refresh, mark };
}

function documentViewer(dataset, onchange) {
  const content = element("div", empty("Reading…"));
  const load = loader(content, dataset.signal);
  const last = dataset.documents - 1;
  const input = element("input", { type: "number", min: 0, max: last, required: true, ariaLabel: "Document" });
  const button = (name, index) => element("button", { type: "button", onclick: () => go(index()) }, name);
  const previous = button("Previous", () => current - 1);
  const next = button("Next", () => current + 1);
  const random = button("Random", () => Math.floor(Math.random() * dataset.documents));
  let current;

  function go(index, offset = 0) {
    input.value = current = index;
    previous.disabled = index === 0;
    next.disabled = index === last;
    remember({ document: index });
    onchange(index);
    load(
      (signal) => dataset.get(`documents/${index}`, { offset, limit: TOKEN_PAGE }, signal),
      (found) => {
        const columns = Object.entries(found.columns).map(([name, value]) => [name, value ?? "null"]);
        const pages = pager(offset, TOKEN_PAGE, found.length, (start) => go(index, start));
        return [
          facts([["source", place(found.source)], ["length", counted(found.length, "token")], ...columns]),
          element("div.tokens", tokenSpans(found.tokens, found.pieces, found.mask)),
          found.mask && element("p.muted.foot", "Green, underlined tokens are learnt, and grey ones are not."),
          found.length > TOKEN_PAGE && element("div.foot", pages),
        ];
      },
    );
  }
  function onsubmit(event) {
    event.preventDefault();
    go(input.valueAsNumber);
  }
  const node = card(["Document", element("form.pager", { onsubmit }, input, previous, next, random)], content);
  node.id = "document";
  return { node, go };
}
