// The address holds all that the dataset view shows, as in #dataset?folder=clean&document=7&phrase=cookie.

export const linkTo = (fields) => `#dataset?${new URLSearchParams(fields)}`;
export const linked = () => new URLSearchParams(location.hash.replace(/^[^?]*/, ""));

/** A field that counts from 0. Whatever else stands there is 0. */
export const linkedNumber = (name) => Number(linked().get(name)?.match(/^\d{1,15}$/)?.[0] ?? 0);

/** Change fields without a new entry in the browser's history. An empty one is left out. */
export function remember(changes) {
  const fields = Object.entries({ ...Object.fromEntries(linked()), ...changes });
  history.replaceState(null, "", linkTo(fields.filter(([, value]) => value)));
}
