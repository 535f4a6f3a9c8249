// The dashboard's frame: it switches views and keeps the status fresh.

import { get } from "./api.js";
import { byId, element, fill } from "./dom.js";
import { showMetadata } from "./metadata.js";
import { showOverview } from "./overview.js";
import { showPlayground } from "./playground.js";

const POLL_MILLISECONDS = 1000;
const views = { overview: () => {}, playground: showPlayground, metadata: showMetadata };
const pickers = document.querySelectorAll("select.model");
let models = null;
let model = null;

function showView() {
  const asked = location.hash.slice(1);
  const name = Object.hasOwn(views, asked) ? asked : "overview";
  for (const view of document.querySelectorAll(".view")) view.hidden = view.id !== name;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  if (models) views[name](model);
}

function chooseModel(name) {
  model = name;
  for (const picker of pickers) picker.value = name;
  showView();
}

function offerModels(status) {
  if (JSON.stringify(models) === JSON.stringify(status.models)) return;
  models = status.models;
  for (const picker of pickers)
    fill(
      picker,
      models.map((name) => element("option", { value: name }, name)),
    );
  chooseModel([model, status.default_model, ...models].find((name) => models.includes(name)) ?? null);
}

function showConnection(text, state, outage = "") {
  Object.assign(byId("connection"), { textContent: text, className: `badge ${state}` });
  byId("outage").hidden = !outage;
  fill(byId("outage"), outage);
  byId("overview").classList.toggle("stale", Boolean(outage));
}

async function poll() {
  if (!document.hidden || !models) {
    try {
      const status = await get("api/status");
      showConnection(`${status.local ? "Local workers" : "Fleet"} · ${status.version}`, "done");
      offerModels(status);
      showOverview(status);
    } catch (error) {
      showConnection("Disconnected", "failed", `${error.message} This page keeps trying.`);
    }
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

for (const picker of pickers) picker.onchange = () => chooseModel(picker.value);
addEventListener("hashchange", showView);
showView();
poll();
