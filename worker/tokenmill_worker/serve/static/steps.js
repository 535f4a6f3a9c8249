// The steps that made a dataset, with what each left out, why, and examples.

import { card, element, facts, pager, place, table } from "./dom.js";
import { counted, visible, whole } from "./format.js";
import { loader } from "./loading.js";

const LIST_PAGE = 10;
const NO_EXAMPLES =
  "An older release kept this step's examples only in the step's own folder. Open that one, or run the steps again.";
const NO_COUNTS = "An older release did not carry along what this step rejected or dropped.";
const DROPPED = "Of dropped documents, only the number is kept.";

const sizes = ({ documents, tokens }) =>
  tokens === null ? counted(documents, "record") : `${counted(documents, "document")}, ${counted(tokens, "token")}`;
const reasonOf = ({ reason, similarity }) =>
  visible(reason) + (similarity === null ? "" : `, similarity ${similarity.toFixed(2)}`);

export function stepsCard(dataset) {
  const steps = dataset.steps.map((_, number) => stepItem(dataset, number));
  return card("What went, and why", element("ol.steps", steps));
}

function stepItem(dataset, number) {
  const [step, { options, report, reasons, is_complete }] = [dataset.steps[number], dataset.history[number]];
  const isLast = number === dataset.steps.length - 1;
  const listsRejects = dataset.rejected > 0 && number === dataset.steps.findLastIndex((one) => one.step === "tokenize");
  const drops = step.counts?.dropped > 0;
  const lines = Object.entries(options).map(([name, value]) => visible(`${name}: ${value}\n`));
  return element(
    "li",
    element("div", element("strong", visible(step.step)), element("span.muted", ` gave ${sizes(step)}`)),
    report.length > 0 && facts(report),
    drops && element("p.muted", DROPPED),
    !is_complete && element("p.muted", NO_COUNTS),
    is_complete && !drops && !reasons.length && element("p.muted", "No document was left out."),
    reasons.map((reason) => reasonItem(dataset, number, reason)),
    isLast && dataset.removed > 0 && removedList(dataset),
    listsRejects && rejectedList(dataset),
    lines.length > 0 && element("details", element("summary.muted", "Options"), element("pre", lines)),
  );
}

/** `fetch(load)` is called when it is first opened. */
function folded(dataset, summary, fetch) {
  const content = element("div", element("p.muted", "Reading…"));
  const node = element("details", summary, content);
  node.addEventListener("toggle", () => fetch(loader(content, dataset.signal)), { once: true });
  return node;
}

function reasonItem(dataset, step, gone) {
  const summary = element("summary.reason.value", element("strong", sizes(gone)), `: ${visible(gone.reason)}`);
  const draw = ({ examples }) =>
    examples === null ? element("p.notice", NO_EXAMPLES) : (examples[gone.reason]?.map(example) ?? unsampled());
  const unsampled = () => element("p.notice", "An older release stored no examples of this that are quick to find.");
  return folded(dataset, summary, (load) => load((signal) => dataset.get("examples", { step }, signal), draw));
}

function example(gone) {
  const side = (name, source, text) =>
    element("div", element("span.muted", `${name} `), place(source), text !== null && element("pre", visible(text)));
  if (gone.text === null) return element("div.removed", place(gone.source), element("div.value", reasonOf(gone)));
  const likeness = gone.similarity === null ? "" : ` (similarity ${gone.similarity.toFixed(2)})`;
  return element(
    gone.match ? "div.removed.columns.even" : "div.removed",
    side("Removed", gone.source, gone.text),
    gone.match && side(`Its match${likeness}`, gone.match, gone.match_text),
  );
}

function pagedList(dataset, path, total, columns, row) {
  return folded(dataset, element("summary.muted", `List all ${whole(total)} ${path}`), (load) => {
    const go = (offset) =>
      load(
        (signal) => dataset.get(path, { offset, limit: LIST_PAGE }, signal),
        ({ records }) => [table(columns, records.map(row)), pager(offset, LIST_PAGE, total, go)],
      );
    go(0);
  });
}

function removedList(dataset) {
  const columns = { Source: "wide", Tokens: "number", Reason: "wide", Match: "wide" };
  const row = (one) => [place(one.source), whole(one.tokens), reasonOf(one), one.match ? place(one.match) : "–"];
  return pagedList(dataset, "removed", dataset.removed, columns, row);
}

function rejectedList(dataset) {
  const row = (record) => [place(record), visible(record.reason)];
  return pagedList(dataset, "rejected", dataset.rejected, { Source: "wide", Reason: "wide" }, row);
}
