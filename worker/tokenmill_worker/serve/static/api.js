// Requests to the server. The token lives in this tab's storage and travels in a header, which no other site can send.

import { element, problem, showDialog } from "./dom.js";

const TOKEN = "tokenmill-token";
let asking = null;

/** Keep the token of the link that the server printed, and take it out of the address. */
function takeLinkedToken() {
  const [, token] = location.hash.match(/^#token=(\w+)$/) ?? [];
  if (!token) return false;
  sessionStorage.setItem(TOKEN, token);
  history.replaceState(null, "", location.pathname);
  return true;
}

takeLinkedToken();
// After a restart, the new link may be opened in the same tab.
addEventListener("hashchange", () => takeLinkedToken() && location.reload());

/** The server's response, whatever its status. If it wants a token and `ask` is true, ask the user for one first. */
export async function send(path, { seconds, ask = true, ...options } = {}) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const signal = seconds ? AbortSignal.timeout(seconds * 1000) : options.signal;
    const response = await fetch(path, { ...options, headers, signal }).catch((error) => {
      const how = error.name === "TimeoutError" ? `has not answered for ${seconds} s` : "does not answer";
      throw new Error(`The server ${how}. Check that tokenmill serve is running.`);
    });
    if (response.status !== 401 || !ask) return response;
    if (token === sessionStorage.getItem(TOKEN)) await (asking ??= askForToken(token !== null));
  }
}

/** The text of a good reply. Any other throws the server's message. */
export async function read(path, options) {
  const response = await send(path, options);
  if (response.ok) return response.text();
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const get = async (path, options) => JSON.parse(await read(path, options));
export const post = (path, body, options) => get(path, { ...options, method: "POST", body: JSON.stringify(body) });

/** Whether the same request may succeed later: the server, its Redis or a worker was away. */
export const isTransient = (error) => !(error.status < 502);

/** The model to offer first: the server's default, or else one that has a worker. */
export const firstModel = ({ default_model, models, workers }) =>
  [default_model, ...workers.map((worker) => worker.model), ...models].find((name) => models.includes(name)) ?? null;

function askForToken(wasWrong) {
  const input = element("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: " *[!-~]+ *",
    ariaLabel: "Token",
  });
  const dialog = showDialog(
    element("h2", "This server needs its token"),
    wasWrong && problem(new Error("That token is wrong.")),
    element("p.muted", "The server printed it when it started, or has it in TOKENMILL_SERVE_TOKEN or --token-file."),
    element("p.muted", "Only this tab keeps it."),
    element("form.toolbar", { method: "dialog" }, input, element("button.primary", "Sign in")),
  );
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      if (input.value && input.validity.valid) sessionStorage.setItem(TOKEN, input.value.trim());
      asking = null;
      resolve();
    });
  });
}
