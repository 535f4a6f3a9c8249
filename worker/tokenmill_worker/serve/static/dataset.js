// A finished job's dataset: its steps, lengths, documents, and the documents that its last step removed.

import { get, isTransient } from "./api.js";
import { byId, element, empty, fill, pager, problem, table } from "./dom.js";
import { counted, visible, whole } from "./format.js";
import { tokenSpans } from "./tokens.js";

const TOKEN_PAGE = 2000;
const REMOVED_PAGE = 10;
let shown = null;

/** Called with each status, so a request that met an outage is sent again once that is over. */
export async function showDataset(id) {
  if (id === shown) return;
  shown = id;
  const job = `api/jobs/${encodeURIComponent(id)}`;
  const view = element("div.view", empty("Reading the dataset…"));
  byId("dataset").replaceChildren(view);
  try {
    const found = await get(`${job}/dataset`);
    fill(
      view,
      element("h1.value", visible(found.folder)),
      figures(found),
      element("div.columns.even", card("Steps", steps(found)), card("Lengths in tokens", histogram(found))),
      found.documents > 0 && documentCard(job, found),
      found.removed > 0 && removedCard(job, found),
    );
  } catch (error) {
    if (isTransient(error) && id === shown) shown = null;
    fill(view, problem(error));
  }
}

// A job that runs again keeps its id.
addEventListener("hashchange", () => (shown = null));

const card = (heading, ...content) => element("section.card", element("h2", heading), ...content);
const place = ({ file, line }) => element("span.mono.value", `${visible(file)}, line ${whole(line)}`);
const share = (part, all) => `${((100 * part) / (all || 1)).toFixed(1)}%`;

/** A function that draws the reply to a path in `node`. Only the latest request counts. */
function loader(node) {
  let request = null;
  return async (path, draw) => {
    request?.abort();
    const { signal } = (request = new AbortController());
    node.classList.add("stale");
    const content = await get(path, { signal }).then(draw, problem);
    if (signal.aborted) return;
    node.classList.remove("stale");
    node.replaceChildren(element("div", content));
  };
}

function figures({ documents, tokens, learned, removed, lengths }) {
  const figure = (name, value, note) =>
    element("div.card", element("dt", name), element("dd", whole(value)), element("dd", note));
  return element(
    "dl.figures",
    figure("Documents", documents, removed ? `${whole(removed)} more were removed` : ""),
    figure("Tokens", tokens, learned === null ? "" : `${whole(learned)} to learn (${share(learned, tokens)})`),
    figure("Median length", lengths.p50, `from ${whole(lengths.min)} to ${whole(lengths.max)}`),
  );
}

function steps({ steps }) {
  const isGiven = (value) => value !== null && value !== false && !["[]", "{}"].includes(JSON.stringify(value));
  const sizes = ({ documents, tokens }) => `${counted(documents, "document")}, ${counted(tokens, "token")}`;
  const rows = steps.map((step) => {
    const options = Object.entries(step.options).filter(([, value]) => isGiven(value));
    const lines = options.map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
    const sources = (step.sources ?? []).map((one) => `${share(one.share, 1)} from ${one.folder}: ${sizes(one)}`);
    const removed = Object.entries(step.removed ?? {}).map(([reason, gone]) => `Removed ${sizes(gone)}: ${reason}`);
    return element(
      "li",
      element("strong", step.step),
      element("span.muted", ` ${sizes(step)}`),
      [...sources, ...removed].map((line) => element("div.value", visible(line))),
      element("details", element("summary.muted", "Options"), element("pre", visible(lines.join("\n")))),
    );
  });
  return element("ol.steps", rows);
}

function histogram({ lengths, documents }) {
  const most = Math.max(...lengths.histogram.map((bin) => bin.documents));
  const rows = lengths.histogram.map(({ from, to, documents: count }) => [
    element("span", from === to ? whole(from) : `${whole(from)}–${whole(to)}`),
    // A few outliers must still show.
    element("progress", { value: count && Math.max(count / most, 0.005), ariaLabel: share(count, documents) }),
    element("span", whole(count)),
  ]);
  return element("div.histogram", ...rows);
}

function documentCard(job, { documents }) {
  const content = element("div");
  const load = loader(content);
  const input = element("input", { type: "number", min: 0, max: documents - 1, required: true, ariaLabel: "Document" });
  const button = (name, index) => element("button", { type: "button", onclick: () => go(index()) }, name);
  const previous = button("Previous", () => current - 1);
  const next = button("Next", () => current + 1);
  const random = button("Random", () => Math.floor(Math.random() * documents));
  let current;

  function go(index, offset = 0) {
    input.value = current = index;
    previous.disabled = index === 0;
    next.disabled = index === documents - 1;
    load(`${job}/documents/${index}?offset=${offset}&limit=${TOKEN_PAGE}`, (found) => {
      const columns = Object.entries(found.columns).map(([name, value]) => [name, visible(value ?? "null")]);
      const facts = [["source", place(found.source)], ["length", counted(found.length, "token")], ...columns];
      return [
        element("dl.facts", ...facts.map(([name, value]) => [element("dt", visible(name)), element("dd", value)])),
        element("div.tokens", tokenSpans(found.tokens, found.pieces, found.mask)),
        found.mask && element("p.muted", "Green, underlined tokens are learnt, and grey ones are not."),
        found.length > TOKEN_PAGE && pager(offset, TOKEN_PAGE, found.length, (start) => go(index, start)),
      ];
    });
  }
  function onsubmit(event) {
    event.preventDefault();
    go(input.valueAsNumber);
  }
  go(0);
  return card(["Document", element("form.pager", { onsubmit }, input, previous, next, random)], content);
}

function removedCard(job, { removed }) {
  const content = element("div");
  const load = loader(content);
  const all = element("input", { type: "checkbox", onchange: () => go(0) });
  const side = (name, source, text) =>
    element("div", element("span.muted", `${name} `), place(source), text && element("pre", visible(text)));
  const reasonOf = ({ reason, similarity }) =>
    visible(reason) + (similarity === null ? "" : `, similarity ${similarity.toFixed(2)}`);
  const example = (gone) =>
    element(
      "div.removed",
      element("strong.value", reasonOf(gone)),
      element(
        gone.match ? "div.columns.even" : "div",
        side("Removed", gone.source, gone.text),
        gone.match && side("Its match", gone.match, gone.match_text),
      ),
    );
  const row = (gone) => [place(gone.source), whole(gone.tokens), reasonOf(gone), gone.match ? place(gone.match) : "–"];

  function go(offset) {
    const columns = { Source: "wide", Tokens: "number", Reason: "wide", Match: "wide" };
    load(`${job}/removed?offset=${offset}&limit=${REMOVED_PAGE}&examples=${!all.checked}`, ({ records }) =>
      all.checked ? [table(columns, records.map(row)), pager(offset, REMOVED_PAGE, removed, go)] : records.map(example),
    );
  }
  go(0);
  return card(["Removed documents", element("label", all, ` List all ${whole(removed)}`)], content);
}
