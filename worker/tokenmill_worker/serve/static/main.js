// The dashboard's frame: it switches views and keeps the status fresh.

import { firstModel, get } from "./api.js";
import { closeDataset, showDataset } from "./dataset.js";
import { byId, element, fill } from "./dom.js";
import { guardMovedButtons } from "./jobs.js";
import { showMetadata } from "./metadata.js";
import { showOverview } from "./overview.js";
import { showPlayground } from "./playground.js";

const POLL_MILLISECONDS = 1000;
const TIMEOUT_SECONDS = 5;
const CHOSEN = "tokenmill-model";
// What each view does with a new status. Datasets need none, and so can be read while Redis is away.
const views = {
  overview: guardMovedButtons,
  playground: () => showPlayground(model),
  metadata: () => showMetadata(model),
  dataset: () => {},
};
const pickers = document.querySelectorAll("select.model");
let status = null;
// `identity` changes when the name may have come to mean another tokenizer.
let model = { name: null };
let wake = () => {};

function viewName() {
  const [asked] = location.hash.slice(1).split(/[/?]/);
  return Object.hasOwn(views, asked) ? asked : "overview";
}

function showView() {
  const name = viewName();
  for (const view of document.querySelectorAll("main > .view")) view.hidden = view.id !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (name === "dataset") showDataset();
  else closeDataset();
  if (status) views[name]();
}

/** The user's choice outlasts a reload, and a time in which the fleet does not know that model. */
function chooseModel() {
  const { models, workers, started } = status;
  const name = [localStorage.getItem(CHOSEN), model.name].find((one) => models.includes(one)) ?? firstModel(status);
  const serving = workers.filter((worker) => worker.model === name && !worker.standby);
  const fingerprints = new Set(serving.map((worker) => worker.fingerprint));
  if (name !== model.name || fingerprints.size || started !== model.started)
    model = { name, started, identity: JSON.stringify([name, started, [...fingerprints].sort()]) };
  for (const picker of pickers) {
    fill(
      picker,
      models.map((one) => element("option", { value: one }, one)),
    );
    if (picker.value !== name) picker.value = name;
  }
  views[viewName()]();
}

function showConnection(text, state, outage = "") {
  Object.assign(byId("connection"), { textContent: text, className: `badge ${state}` });
  byId("outage").hidden = !outage;
  fill(byId("outage"), outage);
  byId("overview").classList.toggle("stale", Boolean(outage));
  guardMovedButtons();
}

async function refresh() {
  try {
    status = await get("api/status", { seconds: TIMEOUT_SECONDS });
  } catch (error) {
    const state = /^Redis\b/.test(error.message) ? "No Redis" : "Disconnected";
    return showConnection(state, "failed", `${error.message} This page keeps trying.`);
  }
  showOverview(status);
  showConnection(`${status.local ? "Local workers" : "Fleet"} · ${status.version}`, "done");
  chooseModel();
}

for (const picker of pickers) {
  picker.onchange = () => {
    localStorage.setItem(CHOSEN, picker.value);
    chooseModel();
  };
}
addEventListener("hashchange", showView);
addEventListener("jobchange", () => wake());
document.addEventListener("visibilitychange", () => wake());
showView();
for (;;) {
  if (!document.hidden || !status) await refresh();
  await new Promise((resolve) => setTimeout((wake = resolve), POLL_MILLISECONDS));
}
