// Histograms of a dataset's lengths and numeric columns, and its languages. A bar searches for its documents.

import { card, element, fill } from "./dom.js";
import { counted, share, visible, whole } from "./format.js";
import { scanner } from "./loading.js";

// A larger dataset is read through only when the user asks.
const SMALL_TOKENS = 100_000_000;
const SMALL_DOCUMENTS = 1_000_000;
const languageNames = new Intl.DisplayNames("en", { type: "language" });
const nameOf = (code) => (code === "und" ? "None" : languageNames.of(code));

export function charts(dataset, search) {
  const waits = dataset.tokens > SMALL_TOKENS || dataset.documents > SMALL_DOCUMENTS;

  function bars(bins) {
    const most = Math.max(...bins.map((bin) => bin.documents));
    const bar = ({ label, documents, where }) =>
      element(
        "button",
        { title: `Find ${visible(where)}`, disabled: !documents, onclick: () => search(where) },
        element("span", label),
        // A few outliers must still show.
        element("progress", {
          value: documents && Math.max(documents / most, 0.01),
          ariaLabel: share(documents, dataset.documents),
        }),
        element("span", whole(documents)),
      );
    return element("div.histogram", bins.map(bar));
  }

  function scanned(path, take) {
    const scan = scanner(dataset.signal);
    scan.start((resume, signal) => dataset.post(path, { resume }, signal), take, { waits });
    return scan.node;
  }

  function lengthCard({ histogram, min, max }) {
    const bins = histogram.map(({ from, to, documents }) => ({
      label: from === to ? whole(from) : `${whole(from)} to ${whole(to)}`,
      documents,
      where: `length BETWEEN ${from} AND ${to}`,
    }));
    return card(["Length in tokens", element("span", `${whole(min)} to ${whole(max)}`)], bars(bins));
  }

  function languageCard() {
    const content = element("div");
    const named = (bin) => ({ ...bin, label: `${nameOf(bin.label)} (${bin.label})` });
    const progress = scanned("languages", ({ languages }) => content.replaceChildren(bars(languages.map(named))));
    return card("Languages", progress, content);
  }

  function columnCard({ name, min, max, missing, bins }) {
    const note = missing > 0 && element("p.muted.foot", `No finite value in ${counted(missing, "document")}.`);
    const range = min !== null && element("span", `${min} to ${max}`);
    return card([element("code", visible(name)), range], bins.length > 0 && bars(bins), note);
  }

  /** One card shows the progress, until a card for each column takes its place. */
  function columnCards() {
    const waiting = card("Numeric columns");
    const progress = scanned("histograms", ({ resume, columns, left_out }) => {
      if (resume !== null) return;
      waiting.before(...columns.map(columnCard));
      if (left_out) fill(waiting, element("p.muted.foot", `Not drawn: ${counted(left_out, "more numeric column")}.`));
      else waiting.remove();
    });
    waiting.append(progress);
    return waiting;
  }

  return element(
    "div.charts",
    lengthCard(dataset.lengths),
    dataset.numeric_columns > 0 && columnCards(),
    dataset.has_text && languageCard(),
  );
}
