// The lists of long jobs. A job keeps its row between refreshes, so that a click or the focus is never lost.

import { get, post } from "./api.js";
import { byId, element, empty, fill, pager, problem, showDialog, table } from "./dom.js";
import { counted, duration, size, visible, whole } from "./format.js";
import { linkTo } from "./link.js";
import { loader } from "./loading.js";

const REJECTED_PAGE = 100;
const SPEED_SECONDS = 15;
// A click on a button that has just moved or changed was aimed at something else.
const SETTLE_MILLISECONDS = 700;
const WITHOUT_DATASET = ["export", "metadata-folder"];
const rows = new Map();

export const isActive = (job) => job.state === "running" || job.state === "queued";
export const isMoving = (job) => job.state === "running" && !job.waiting;
export const nameOf = (job) => visible(job.out?.split("/").pop() ?? job.kind);

/** The bytes and tokens a second of a job that `showJobs` has drawn. */
export const speedOf = (job) => rows.get(job.id).speed;

export function showJobs({ jobs, time }) {
  const ids = new Set(jobs.map((job) => job.id));
  for (const [id, row] of rows) {
    if (!ids.has(id)) {
      row.node.remove();
      rows.delete(id);
    }
  }
  const active = jobs.filter(isActive).sort((a, b) => a.submitted - b.submitted || a.id.localeCompare(b.id));
  const ended = jobs.filter((job) => !isActive(job)).sort((a, b) => b.finished - a.finished);
  for (const [name, members] of Object.entries({ active, ended })) {
    const list = byId(`${name}-jobs`);
    members.forEach((job, at) => {
      if (!rows.has(job.id)) rows.set(job.id, jobRow(job.id));
      const { node, update } = rows.get(job.id);
      update(job, time);
      if (list.children[at] !== node) list.insertBefore(node, list.children[at] ?? null);
    });
  }
  byId("no-jobs").hidden = active.length > 0;
  byId("ended").hidden = ended.length === 0;
}

/** Call once the page is laid out. */
export function guardMovedButtons() {
  for (const row of rows.values()) row.guard();
}

function jobRow(id) {
  const [title, progress, facts, remark] = ["title", "progress", "facts", "remark"].map((n) => element(`div.${n}`));
  const action = element("button", { onclick: act });
  const rejected = element("button.warning", { onclick: () => showRejected(id) });
  const open = element("button", { onclick: () => (location.hash = linkTo({ folder: job.out })) }, "Open");
  const anew = element("button", { onclick: startAnew }, "Start anew");
  const actions = element("div.actions", rejected, open, anew, action);
  const node = element("li.job", title, progress, facts, actions, remark);
  const row = { node, update, guard };
  const measure = speedometer();
  let job, place, settling;

  function update(changed, now) {
    job = changed;
    row.speed = measure(job, now);
    node.dataset.state = job.state;
    fill(
      title,
      element("strong", { title: job.out ?? "" }, nameOf(job)),
      element(`span.badge.${job.state}`, job.state),
      element("div.muted", [job.kind, job.model].filter(Boolean).join(" · "), " · ", element("span.mono", id)),
    );
    fill(progress, progressOf(job, row.speed));
    fill(facts, factsOf(job, row.speed));
    const said = job.state === "failed" ? job.error : job.waiting;
    fill(remark, said && element(job.state === "failed" ? "p.notice.error" : "p.notice", visible(said)));

    rejected.hidden = !job.rejected;
    fill(rejected, `${whole(job.rejected)} rejected`);
    open.hidden = job.state !== "done" || !job.out || WITHOUT_DATASET.includes(job.kind);
    anew.hidden = job.state !== "failed" || !job.out || job.kind === "metadata-folder";
    action.hidden = job.state === "done";
    fill(action, isActive(job) ? "Cancel" : "Retry");
  }

  function guard() {
    const now = `${action.textContent} ${action.offsetTop}`;
    if (now === place) return;
    place = now;
    action.ariaDisabled = "true";
    clearTimeout(settling);
    settling = setTimeout(() => (action.ariaDisabled = null), SETTLE_MILLISECONDS);
  }

  async function act(click) {
    if (action.ariaDisabled || click.detail > 1) return;
    const verb = isActive(job) ? "cancel" : "retry";
    if (verb === "retry" && job.overwrite && !(await confirmOverwrite(job, "Retry and overwrite?"))) return;
    action.ariaDisabled = "true";
    await request(verb);
  }

  async function startAnew() {
    const why = "A retry resumes, which it cannot do once an input has changed. This reads every input again.";
    if (await confirmOverwrite(job, "Start anew?", why)) await request("restart");
  }

  async function request(verb) {
    await post(`api/jobs/${id}/${verb}`).catch((error) => showDialog(problem(error), closeButton()));
    // The next status draws the change, and frees the button.
    place = undefined;
    dispatchEvent(new Event("jobchange"));
  }
  return row;
}

/** A moving job's speed over the last seconds of its phase, and a done job's mean. Other jobs have none. */
function speedometer() {
  let samples = [];
  return (job, now) => {
    const sample = { now, phase: job.phase, started: job.started, done: job.size_done - job.size_resumed };
    const isComparable = (old) => old.phase === job.phase && old.started === job.started && old.done <= sample.done;
    samples = isMoving(job) ? [...samples.filter(isComparable), sample] : [];
    while (samples.length > 2 && now - samples[1].now >= SPEED_SECONDS) samples.shift();
    const first = job.state === "done" ? { now: job.started, done: 0 } : (samples[0] ?? sample);
    const seconds = (job.state === "done" ? job.finished : now) - first.now;
    const bytes = seconds > 0 ? Math.max(0, sample.done - first.done) / seconds : 0;
    return { bytes, tokens: bytes && (bytes * job.tokens) / job.size_done };
  };
}

function progressOf(job, { bytes }) {
  const [done, total] = job.size_total ? [job.size_done, job.size_total] : [job.shards_done, job.shards_total];
  const share = job.state === "done" ? 1 : Math.min(1, done / total || 0);
  const phase = job.state === "done" ? null : (job.phase ?? (isMoving(job) && !job.shards_total && "planning"));
  const tasks = job.shards_total && `${whole(job.shards_done)} of ${counted(job.shards_total, "task")}`;
  const details = [phase, tasks].filter(Boolean).map((detail) => ` · ${detail}`);
  const left = isMoving(job) && bytes > 0 && `${duration(Math.max(0, total - done) / bytes)} left`;
  const took = job.finished && job.started && `ran ${duration(Math.max(0, job.finished - job.started))}`;
  return [
    element("progress", { value: share, ariaLabel: "Progress" }),
    element("span", `${Math.floor(share * 100)}%`, element("span.muted", details)),
    element("span.muted", left || took || ""),
  ];
}

function factsOf(job, { bytes }) {
  const fact = (value, name) => element("div", element("div", value), element("div.muted", name));
  return [
    fact(bytes ? `${size(bytes)}/s` : "–", "speed"),
    fact(whole(job.documents), "documents"),
    fact(whole(job.tokens), "tokens"),
  ];
}

const closeButton = () => element("form.pager", { method: "dialog" }, element("button", "Close"));

function confirmOverwrite(job, question, why) {
  const dialog = showDialog(
    element("h2", question),
    why && element("p", why),
    element("p.value", "This job may replace what is now in ", element("code", visible(job.out)), "."),
    element(
      "form.pager",
      { method: "dialog" },
      element("button", { autofocus: true }, "Keep it"),
      element("button.primary", { value: "yes", onclick: (click) => click.detail < 2 }, "Overwrite"),
    ),
  );
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}

function showRejected(id) {
  const [content, lifetime] = [element("div"), new AbortController()];
  const dialog = showDialog(element("h2", "Rejected records", closeButton()), content);
  dialog.classList.add("large");
  dialog.addEventListener("close", () => lifetime.abort());
  const load = loader(content, lifetime.signal);

  function draw({ total, records }, offset) {
    const cells = records.map(({ file, line, reason }) => [
      element("span.mono", visible(file)),
      whole(line),
      visible(reason),
    ]);
    const isCut = records.length < Math.min(REJECTED_PAGE, total - offset);
    return [
      element("div.scroll", table({ File: "wide", Line: "number", Reason: "wide" }, cells)),
      isCut && empty("The others are listed when the shards up to theirs are done."),
      pager(offset, REJECTED_PAGE, isCut ? offset + records.length : total, go),
    ];
  }
  function go(offset) {
    load(
      (signal) => get(`api/jobs/${id}/rejected?offset=${offset}&limit=${REJECTED_PAGE}`, { signal }),
      (reply) => draw(reply, offset),
    );
  }
  go(0);
}
