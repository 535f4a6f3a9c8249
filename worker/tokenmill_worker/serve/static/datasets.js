// The datasets under the server's roots, and a field to type any folder.

import { get } from "./api.js";
import { card, element, empty, table } from "./dom.js";
import { visible, whole } from "./format.js";
import { linkTo } from "./link.js";
import { loader } from "./loading.js";

export function folderForm(folder = "") {
  const input = element("input", {
    value: folder,
    required: true,
    spellcheck: false,
    ariaLabel: "Folder",
    placeholder: "A dataset's folder, or s3://bucket/folder",
  });
  const go = (field) => (location.hash = linkTo({ [field]: input.value }));
  function onsubmit(event) {
    event.preventDefault();
    go("folder");
  }
  const list = element("button", { type: "button", onclick: () => go("under") }, "List what is below");
  return element("form.toolbar.close", { onsubmit }, input, element("button.primary", "Open"), list);
}

export function datasetList(under, signal) {
  const content = element("div", empty("Looking for datasets…"));
  const path = `api/datasets?${new URLSearchParams(under ? { under } : {})}`;
  loader(content, signal)((signal) => get(path, { signal }), drawList);
  return [folderForm(under ?? ""), card("Datasets", content)];
}

function drawList({ roots, datasets, cut_short, problems }) {
  // Below one root, its name would only repeat.
  const nameOf = (folder) => (roots.length === 1 && folder.slice(roots[0].length).replace(/^\//, "")) || folder;
  const rows = datasets.map(({ folder, step, documents, tokens }) => [
    element("a", { href: linkTo({ folder }) }, visible(nameOf(folder))),
    visible(step),
    documents === null ? element("span.warning", "unfinished") : whole(documents),
    tokens === null ? "–" : whole(tokens),
  ]);
  const cut = "The list was cut short, since there is too much to look through. Type a folder to open or list it.";
  return [
    ...[...problems, ...(cut_short ? [cut] : [])].map((note) => element("p.notice", visible(note))),
    rows.length
      ? table({ Folder: "wide whole-line", "Last step": "", Documents: "number", Tokens: "number" }, rows)
      : empty("No dataset was found."),
    element("p.muted.foot", `Under ${visible(roots.join(", "))}`),
  ];
}
