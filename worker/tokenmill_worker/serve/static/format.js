// Numbers, times and odd characters, as people read them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const whole = (number) => number.toLocaleString("en");
export const short = (number) => compact.format(Math.round(number));
export const counted = (number, noun, show = whole) => `${show(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Only none is 0.0%, and only all is 100.0%. */
export function share(part, all) {
  const percent = ((100 * part) / (all || 1)).toFixed(1);
  if (percent === "0.0" && part > 0) return "under 0.1%";
  return percent === "100.0" && part < all ? "over 99.9%" : `${percent}%`;
}

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${threeDigits.format(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 100) return `${Math.round(seconds)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** [0, 1, 2, 5] is "0–2, 5". */
export function ranges(numbers) {
  const starts = numbers.filter((number, at) => numbers[at - 1] !== number - 1);
  const ends = numbers.filter((number, at) => numbers[at + 1] !== number + 1);
  return starts.map((start, at) => (start === ends[at] ? start : `${start}–${ends[at]}`)).join(", ");
}

export const hexBytes = (bytes) => bytes.map((byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("");

/** Spell out control characters, and those that would hide or reorder the text around them. Lines and tabs stay. */
export const visible = (text) =>
  text.replace(/(?![\n\t\u200d])[\p{Cc}\p{Cf}]/gu, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);
