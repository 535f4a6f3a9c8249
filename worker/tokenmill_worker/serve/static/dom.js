// Every string reaches the page as a text node or a property. Nothing is ever parsed as HTML.

import { visible, whole } from "./format.js";

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat().filter((child) => child != null && child !== false);

/** `element("span.badge.done", {title: "…"}, "text", child)`. The properties may be left out. */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...present(children));
  return node;
}

/** Replace a node's children unless they are the same, so that a refresh spares a selection. */
export function fill(node, ...children) {
  const next = node.cloneNode();
  next.append(...present(children));
  if (!next.isEqualNode(node)) node.replaceChildren(...next.childNodes);
}

/** `columns` maps each heading to the class of its cells, or to "". */
export function table(columns, rows) {
  const [headings, classes] = [Object.keys(columns), Object.values(columns)];
  const cellOf = (tag, cell, at) => {
    const node = element(tag, { className: classes[at] }, cell);
    // A narrow screen shows the heading beside each cell.
    node.dataset.heading = headings[at];
    return node;
  };
  const row = (tag, cells) =>
    element(
      "tr",
      cells.map((cell, at) => cellOf(tag, cell, at)),
    );
  return element(
    "table",
    element("thead", row("th", headings)),
    element(
      "tbody",
      rows.map((cells) => row("td", cells)),
    ),
  );
}

export function pager(offset, size, total, go) {
  const last = Math.min(offset + size, total);
  return element(
    "div.pager",
    element("span.muted", `${whole(Math.min(offset + 1, last))}–${whole(last)} of ${whole(total)}`),
    element("button", { disabled: offset === 0, onclick: () => go(offset - size) }, "Previous"),
    element("button", { disabled: last === total, onclick: () => go(last) }, "Next"),
  );
}

/** Rows of a name and a value. A value may be a node. */
export function facts(rows) {
  const shown = (value) => (typeof value === "string" ? visible(value) : value);
  return element("dl.facts", ...rows.map(([name, value]) => [element("dt", shown(name)), element("dd", shown(value))]));
}

export const card = (heading, ...content) => element("section.card", element("h2", heading), ...content);
export const place = ({ file, line }) => element("span.mono.value", `${visible(file)}, line ${whole(line)}`);
export const empty = (...children) => element("div.empty", ...children);
export const problem = (error) => element("p.notice.error", { role: "alert" }, visible(error.message));

export function showDialog(...children) {
  const dialog = element("dialog.card", { onclose: () => dialog.remove() }, ...children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function debounced(call, milliseconds = 120) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(call, milliseconds);
  };
}
