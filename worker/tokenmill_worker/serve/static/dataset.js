// One dataset: its totals, documents, charts and steps. Without a folder in the address, the list of datasets.

import { get, post } from "./api.js";
import { charts } from "./charts.js";
import { datasetList, folderForm } from "./datasets.js";
import { documents } from "./documents.js";
import { byId, card, element, empty, facts } from "./dom.js";
import { share, visible, whole } from "./format.js";
import { linked } from "./link.js";
import { loader } from "./loading.js";
import { stepsCard } from "./steps.js";

const OVERWRITTEN = 409;
let lifetime = null;

export function closeDataset() {
  lifetime?.abort();
  byId("dataset").replaceChildren();
}

export function showDataset() {
  closeDataset();
  const { signal } = (lifetime = new AbortController());
  const folder = linked().get("folder");
  if (!folder) return byId("dataset").append(...datasetList(linked().get("under"), signal));
  const [form, content] = [folderForm(folder), element("div.view", empty("Reading the dataset…"))];
  byId("dataset").append(form, content);
  loader(content, signal)(
    (signal) => get(`api/dataset?${new URLSearchParams({ folder })}`, { signal }),
    (found) => {
      form.remove();
      return draw({ ...found, ...requests(folder, found.plan), signal });
    },
  );
}

/** Requests about this very dataset. If another has taken its folder, the view starts again with that one. */
function requests(folder, plan) {
  function reopen(error) {
    if (error.status === OVERWRITTEN) showDataset();
    throw error;
  }
  return {
    get: (path, query, signal) =>
      get(`api/dataset/${path}?${new URLSearchParams({ folder, plan, ...query })}`, { signal }).catch(reopen),
    post: (path, body, signal) => post(`api/dataset/${path}`, { folder, plan, ...body }, { signal }).catch(reopen),
  };
}

function draw(dataset) {
  const lostText =
    "An older release made this dataset, with a vocabulary that loses case or spacing. Texts are shown as their ids " +
    "spell them. To search the text or count languages, tokenize its files again.";
  const browser = dataset.documents > 0 && documents(dataset);
  return [
    heading(dataset.folder),
    !dataset.has_text && element("p.notice", lostText),
    figures(dataset),
    browser && browser.node,
    browser && charts(dataset, browser.search),
    stepsCard(dataset),
    card("Summary", facts(dataset.summary)),
  ];
}

function heading(folder) {
  const cut = folder.lastIndexOf("/") + 1;
  return element("h1.value", element("span.muted", visible(folder.slice(0, cut))), visible(folder.slice(cut)));
}

function figures({ documents, tokens, learned, removed, lengths, model, steps }) {
  const figure = (name, value, note) =>
    element("div.card", element("dt", name), element("dd", value), element("dd", note));
  const fileOf = (location) => visible(location.split("/").pop() || location);
  const toLearn = learned === null ? "" : `${whole(learned)} to learn (${share(learned, tokens)}), `;
  const scored = steps.findLast((step) => step.step === "score");
  // A later step may have removed some of the documents that it is the mean of.
  const when = scored === steps.at(-1) ? "" : `, at step ${steps.indexOf(scored) + 1}`;
  return element(
    "dl.figures",
    figure("Documents", whole(documents), removed ? `the last step removed ${whole(removed)}` : ""),
    figure("Tokens", whole(tokens), `${toLearn}by ${fileOf(model)}`),
    figure("Median length", whole(lengths.p50), `p90 ${whole(lengths.p90)}, p99 ${whole(lengths.p99)}`),
    scored && figure("Mean loss", scored.loss?.toFixed(4) ?? "none", `nats a token, by ${fileOf(scored.model)}${when}`),
  );
}
