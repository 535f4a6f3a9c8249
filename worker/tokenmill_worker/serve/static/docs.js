// The API page: every operation of openapi.json, with a form that sends it.

import { firstModel, get, send } from "./api.js";
import { byId, element, problem, table } from "./dom.js";
import { size } from "./format.js";

const MAX_SHOWN = 20_000;
// In an example, what only the user can know.
const BLANK = /<[a-z ]+>/g;
const api = await get("openapi.json");
let status;

const nameOf = (schema) => schema.$ref.split("/").pop();
const itemsOf = (schema) => schema.prefixItems ?? (schema.items ? [schema.items] : []);
const jsonOf = (message) => message?.content?.["application/json"];

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  return schema.type === "array" ? `[${itemsOf(schema).map(typeOf).join(", ")}]` : (schema.type ?? "any");
}

/** The named schemas that this one uses, at any depth. */
function namesIn(schema, names = new Set()) {
  if (schema.$ref && !names.has(nameOf(schema)))
    namesIn(api.components.schemas[nameOf(schema)], names.add(nameOf(schema)));
  for (const inner of [schema.items, schema.anyOf, Object.values(schema.properties ?? {})].flat()) {
    if (inner) namesIn(inner, names);
  }
  return names;
}

function fieldTables(heading, schema) {
  return [...namesIn(schema ?? {})].flatMap((name, at) => {
    const { properties, required } = api.components.schemas[name];
    const rows = Object.entries(properties).map(([field, type]) => [
      field,
      typeOf(type),
      required.includes(field) ? element("span.muted", "required") : JSON.stringify(type.default),
    ]);
    return [element("h3", at ? name : heading), table({ Field: "mono", Type: "mono wide", Default: "mono" }, rows)];
  });
}

function tryIt(method, path, { parameters = [], requestBody }) {
  const inputs = parameters.map(({ name, required, schema }) =>
    element("input", { name, required, placeholder: schema.default ?? "" }),
  );
  const { example, schema } = jsonOf(requestBody) ?? {};
  const written = (value) => JSON.stringify(value, null, 2);
  const body = requestBody && element("textarea", { value: written(example), spellcheck: false, ariaLabel: "Body" });
  const output = element("output");
  let request = null;

  /** A fleet with several models needs each request to name one. */
  async function nameModel() {
    const field = inputs.find((input) => input.name === "model");
    if (!field && !(schema && "model" in api.components.schemas[nameOf(schema)].properties)) return;
    const known = await (status ??= get("api/status", { ask: false }).catch(() => (status = null)));
    if (!known || known.default_model || known.models.length < 2) return;
    if (field) field.value ||= firstModel(known);
    else if (body.value === written(example)) body.value = written({ model: firstModel(known), ...example });
  }

  async function onsubmit(event) {
    event.preventDefault();
    request?.abort();
    const { signal } = (request = new AbortController());
    const blank = written(example)?.match(BLANK)?.find((one) => body.value.includes(one));
    if (blank) {
      body.focus();
      body.setSelectionRange(body.value.indexOf(blank), body.value.indexOf(blank) + blank.length);
      return output.replaceChildren(element("p.notice", `Replace ${blank} first.`));
    }
    output.replaceChildren(element("span.badge", "Waiting for the reply…"));
    await nameModel();
    const given = new URLSearchParams(inputs.filter((input) => input.value).map((input) => [input.name, input.value]));
    const target = path.slice(1).replace(/{(\w+)}/g, (_, name) => encodeURIComponent(given.get(name)));
    for (const parameter of parameters) if (parameter.in === "path") given.delete(parameter.name);
    try {
      const response = await send(`${target}?${given}`, { method: method.toUpperCase(), body: body?.value, signal });
      const content = await response.blob();
      const text = await content.slice(0, MAX_SHOWN).text();
      output.replaceChildren(
        element(`span.badge.${response.ok ? "done" : "failed"}`, `${response.status} · ${size(content.size)}`),
        element("pre", content.size > MAX_SHOWN ? `${text}…` : text),
      );
    } catch (error) {
      if (!signal.aborted) output.replaceChildren(problem(error));
    }
  }
  nameModel();
  const labelled = inputs.map((input) => element("label", input.name, input));
  return element(
    "form",
    { onsubmit },
    element("h3", "Try it"),
    body,
    element("div.toolbar", labelled, element("button.primary", "Send")),
    output,
  );
}

function operationView(method, path, operation) {
  const success = Object.values(operation.responses)[0];
  // Backquotes in a description mark code.
  const description = operation.description.split("`").map((text, at) => (at % 2 ? element("code", text) : text));
  const fields = [
    ...fieldTables("Request", jsonOf(operation.requestBody)?.schema),
    ...fieldTables("Reply", jsonOf(success)?.schema),
  ];
  return element(
    "details.operation",
    element(
      "summary",
      element(`span.badge.${method}`, method.toUpperCase()),
      element("code", path),
      element("span.muted", operation.summary),
    ),
    element("div.columns.even", element("div", element("p", description), fields), tryIt(method, path, operation)),
  );
}

const operations = Object.entries(api.paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => ({ method, path, operation })),
);
for (const [tag, members] of Map.groupBy(operations, ({ operation }) => operation.tags[0])) {
  const views = members.map(({ method, path, operation }) => operationView(method, path, operation));
  byId("operations").append(element("section.card", element("h2", tag), views));
}
