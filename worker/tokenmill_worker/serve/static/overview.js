// The totals, workers and queues.

import { byId, element, empty, fill, table } from "./dom.js";
import { counted, ranges, short, size, whole } from "./format.js";
import { isActive, nameOf, showJobs, speedOf } from "./jobs.js";

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const modelName = (model) => model ?? element("span.muted", { title: "For exports and metadata" }, "no model");

export function showOverview(status) {
  showTotals(status);
  showJobs(status);
  fill(byId("workers"), status.workers.length ? workerTable(status) : noWorkers());
  fill(byId("queues"), status.queues.length ? queueTable(status) : empty("Nothing waits."));
}

function showTotals({ jobs, workers, queues, time }) {
  const show = (name, figure, note) => {
    fill(byId(`total-${name}`), figure);
    fill(byId(`total-${name}-note`), note);
  };
  const running = jobs.filter((job) => job.kind === "dataset" && job.state === "running");
  const speeds = running.map((job) => speedOf(job, time));
  const rate = `${size(sum(speeds, (speed) => speed.bytes))}/s`;
  const tokens = `${short(sum(speeds, (speed) => speed.tokens))} tokens a second`;
  show("speed", running.length ? rate : "Idle", running.length ? tokens : "no dataset is running");

  const inState = (state) => whole(jobs.filter((job) => job.state === state).length);
  show("jobs", whole(jobs.filter(isActive).length), `${inState("done")} done, ${inState("failed")} failed lately`);

  const hosts = new Set(workers.map((worker) => worker.host)).size;
  show(
    "workers",
    whole(workers.length),
    `${whole(workers.filter((worker) => worker.task).length)} busy, on ${counted(hosts, "host")}`,
  );

  const small = sum(queues, (queue) => queue.small);
  const tasks = sum(queues, (queue) => queue.tasks);
  show("backlog", whole(small + tasks), `${counted(tasks, "task")}, ${counted(small, "small job")}`);
}

function taskOf({ task }, jobs) {
  if (!task) return element("span.muted", "idle");
  const job = jobs.find(({ id }) => task.startsWith(id));
  return element("span", { title: task }, job ? nameOf(job) : task);
}

function workerTable({ workers, jobs }) {
  const columns = { Host: "", Model: "", Engine: "", GPU: "", Cores: "", Version: "", Task: "wide" };
  const rows = workers.map((worker) => [
    [worker.host, element("span.muted", ` ${worker.pid}`)],
    modelName(worker.model),
    worker.engine ?? "–",
    worker.gpu ?? "–",
    ranges(worker.cores) || "–",
    worker.version,
    [taskOf(worker, jobs), worker.note && element("div.warning", worker.note)],
  ]);
  return table(columns, rows);
}

function queueTable({ queues, workers }) {
  const rows = queues.map(({ model, small, tasks }) => {
    const serving = workers.filter((worker) => worker.model === model).length;
    const starved = !serving && small + tasks > 0;
    return [modelName(model), whole(tasks), whole(small), element(starved ? "span.warning" : "span", whole(serving))];
  });
  return table({ Model: "", Tasks: "number", "Small jobs": "number", Workers: "number" }, rows);
}

function noWorkers() {
  const command = "tokenmill worker --model NAME=model.gguf --redis URL";
  return empty(element("p", "No worker is running. Jobs wait until one starts:"), element("pre", command));
}
