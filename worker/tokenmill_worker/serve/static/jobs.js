// The list of long jobs. A job keeps its row between refreshes, so that a click or the focus is never lost.

import { get, post } from "./api.js";
import { byId, element, empty, fill, pager, problem, showDialog, table } from "./dom.js";
import { counted, duration, short, size, visible, whole } from "./format.js";

const REJECTED_PAGE = 100;
const STATE_ORDER = { running: 0, queued: 1 };
const rows = new Map();

export const isActive = (job) => job.state in STATE_ORDER;
const elapsed = (job, now) => (job.started ? Math.max(0, (job.finished ?? now) - job.started) : 0);
export const nameOf = (job) => visible(job.out?.split("/").pop() ?? job.kind);

/** The mean since the job started, without what an earlier run did. */
export function speedOf(job, now) {
  const seconds = elapsed(job, now);
  const bytes = seconds ? Math.max(0, job.size_done - job.size_resumed) / seconds : 0;
  return { bytes, tokens: bytes && (bytes * job.tokens) / job.size_done };
}

export function showJobs({ jobs, time, local }) {
  const rank = (job) => STATE_ORDER[job.state] ?? 2;
  const sorted = jobs.toSorted((a, b) => rank(a) - rank(b) || b.finished - a.finished || a.id.localeCompare(b.id));
  const ids = new Set(jobs.map((job) => job.id));
  for (const [id, row] of rows) {
    if (!ids.has(id)) {
      row.node.remove();
      rows.delete(id);
    }
  }
  const list = byId("jobs");
  sorted.forEach((job, at) => {
    if (!rows.has(job.id)) rows.set(job.id, jobRow(job.id));
    const { node, update } = rows.get(job.id);
    update(job, time);
    if (list.children[at] !== node) list.insertBefore(node, list.children[at] ?? null);
  });
  byId("no-jobs").hidden = jobs.length > 0;
  const command = local
    ? `curl ${new URL("api/datasets", location)} -d '{"inputs": ["corpus"], "out": "out"}'`
    : "tokenmill tokenize corpus --model NAME --out out --redis URL";
  fill(byId("no-jobs").querySelector("pre"), command);
}

function jobRow(id) {
  const parts = ["title", "progress", "facts", "remark"].map((name) => element(`div.${name}`));
  const [title, progress, facts, remark] = parts;
  const action = element("button");
  const rejected = element("button.warning", { onclick: () => showRejected(id) });
  const node = element("li.job", title, progress, facts, element("div.actions", rejected, action), remark);

  function update(job, now) {
    node.dataset.state = job.state;
    fill(
      title,
      element("strong", { title: job.out ?? "" }, nameOf(job)),
      element(`span.badge.${job.state}`, job.state),
      element("div.muted", [job.kind, job.model].filter(Boolean).join(" · "), " · ", element("span.mono", id)),
    );
    fill(progress, progressOf(job, now));
    fill(facts, factsOf(job, now));
    const said = job.state === "failed" ? job.error : job.waiting;
    fill(remark, said && element(job.state === "failed" ? "p.notice.error" : "p.notice", visible(said)));

    rejected.hidden = !job.rejected;
    fill(rejected, `${whole(job.rejected)} rejected`);
    action.hidden = job.state === "done";
    fill(action, isActive(job) ? "Cancel" : "Retry");
    action.onclick = () =>
      post(`api/jobs/${id}/${isActive(job) ? "cancel" : "retry"}`).then(
        (changed) => update(changed, now),
        (error) => showDialog(problem(error), closeButton()),
      );
  }
  return { node, update };
}

function progressOf(job, now) {
  const [done, total] = job.size_total ? [job.size_done, job.size_total] : [job.shards_done, job.shards_total];
  const share = job.state === "done" ? 1 : Math.min(1, done / total || 0);
  const { bytes } = speedOf(job, now);
  const unplanned = job.state === "running" ? "planning" : "";
  const shards = job.shards_total ? `${whole(job.shards_done)} of ${counted(job.shards_total, "shard")}` : unplanned;
  const left = job.state === "running" && bytes > 0 && `${duration(Math.max(0, total - done) / bytes)} left`;
  const took = job.finished && job.started && `ran ${duration(elapsed(job, now))}`;
  return [
    element("progress", { value: share, ariaLabel: "Progress" }),
    element("span", `${Math.floor(share * 100)}% `, element("span.muted", shards && `· ${shards}`)),
    element("span.muted", left || took || ""),
  ];
}

function factsOf(job, now) {
  const { bytes } = speedOf(job, now);
  const fact = (value, name) => element("div", element("div", value), element("div.muted", name));
  return [
    fact(bytes ? `${size(bytes)}/s` : "–", "speed"),
    fact(short(job.documents), "documents"),
    fact(short(job.tokens), "tokens"),
  ];
}

const closeButton = () => element("form.pager", { method: "dialog" }, element("button", "Close"));

function showRejected(id) {
  const content = element("div");
  showDialog(element("h2", "Rejected records", closeButton()), content).classList.add("large");
  async function go(offset) {
    try {
      const { total, records } = await get(`api/jobs/${id}/rejected?offset=${offset}&limit=${REJECTED_PAGE}`);
      const cells = records.map(({ file, line, reason }) => [
        element("span.mono", visible(file)),
        whole(line),
        visible(reason),
      ]);
      const listed = element("div.scroll", table({ File: "wide", Line: "number", Reason: "wide" }, cells));
      const isCut = records.length < Math.min(REJECTED_PAGE, total - offset);
      content.replaceChildren(
        listed,
        isCut ? empty("The others are listed when the shards up to theirs are done.") : "",
        pager(offset, REJECTED_PAGE, isCut ? offset + records.length : total, go),
      );
    } catch (error) {
      content.replaceChildren(problem(error));
    }
  }
  go(0);
}
