// The totals, workers and queues.

import { byId, element, empty, fill, table } from "./dom.js";
import { counted, ranges, short, size, visible, whole } from "./format.js";
import { isActive, isMoving, nameOf, showJobs, speedOf } from "./jobs.js";

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const modelName = (model) => model ?? element("span.muted", { title: "For exports and metadata" }, "no model");

export function showOverview(status) {
  showJobs(status);
  showTotals(status);
  fill(byId("no-jobs").querySelector("pre"), startCommand(status));
  fill(byId("workers"), status.workers.length ? workerTable(status) : noWorkers(status));
  fill(byId("queues"), status.queues.length ? queueTable(status) : empty("Nothing waits."));
}

function startCommand({ local, models }) {
  if (!local) return `tokenmill tokenize FILES --model ${models.length === 1 ? models[0] : "NAME"} --out DIR --redis URL`;
  const token = '-H "Authorization: Bearer TOKEN"';
  return `curl ${new URL("api/datasets", location)} ${token} -d '{"inputs": ["FILES"], "out": "DIR"}'`;
}

function showTotals({ jobs, workers, queues }) {
  const show = (name, figure, note) => {
    fill(byId(`total-${name}`), figure);
    fill(byId(`total-${name}-note`), note);
  };
  const running = jobs.filter(isMoving);
  const speeds = running.map(speedOf);
  const rate = `${size(sum(speeds, (speed) => speed.bytes))}/s`;
  const tokens = `${short(sum(speeds, (speed) => speed.tokens))} tokens a second`;
  show("speed", running.length ? rate : "Idle", running.length ? tokens : "no job is running");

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
  const weights = sum(queues, (queue) => queue.weights);
  const parts = [counted(tasks, "task"), counted(small, "small job"), weights && `${whole(weights)} for weights`];
  show("backlog", whole(small + tasks + weights), parts.filter(Boolean).join(", "));
}

function taskOf({ task, standby }, jobs) {
  if (!task) return !standby && element("span.muted", "idle");
  const job = jobs.find(({ id }) => task.startsWith(id));
  return element("span", { title: task }, job ? nameOf(job) : task);
}

function workerTable({ workers, jobs }) {
  const columns = { Host: "name", Model: "name", Engine: "", GPU: "name", Cores: "name", Version: "", Task: "name" };
  const rows = workers.map((worker) => [
    [worker.host, element("span.muted", ` ${worker.pid}`)],
    modelName(worker.model),
    worker.engine ?? "–",
    worker.gpu ?? "–",
    ranges(worker.cores) || "–",
    worker.version,
    [taskOf(worker, jobs), worker.note && element("div.warning", visible(worker.note))],
  ]);
  return table(columns, rows);
}

function queueTable({ queues, workers }) {
  const rows = queues.map(({ model, small, tasks, weights }) => {
    const serving = workers.filter((worker) => worker.model === model && !worker.standby).length;
    const starved = !serving && small + tasks + weights > 0;
    const name = [modelName(model), weights > 0 && element("div.muted", `${whole(weights)} for weights`)];
    return [name, whole(tasks), whole(small), element(starved ? "span.warning" : "span", whole(serving))];
  });
  return table({ Model: "name", Tasks: "number", "Small jobs": "number", Workers: "number" }, rows);
}

function noWorkers({ local }) {
  if (local) return empty("None. Workers start when a job needs them.");
  const command = "tokenmill worker --model NAME=model.gguf --redis URL";
  return empty(element("p", "No worker is running. Jobs wait until one starts:"), element("pre", command));
}
