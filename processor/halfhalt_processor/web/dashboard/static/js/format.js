// Numbers, times and names, as people read them.

// A format takes far longer to make than to use.
const figures = (options) => new Intl.NumberFormat("en-US", options).format;
const WHOLE = figures({ maximumFractionDigits: 0 });
const COMPACT = figures({ notation: "compact" });
const FINE = figures({ maximumFractionDigits: 2 });
const SMALL = figures({ maximumSignificantDigits: 2 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" }).format;

export const number = (value = 0) => WHOLE(value);

export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export const compact = (value = 0) => COMPACT(value);

export const money = (value) => (value ? `$${value < 0.01 ? SMALL(value) : value.toFixed(value < 0.1 ? 3 : 2)}` : "");

export const rounded = (value = 0) => (value < 0.1 ? SMALL : value < 10 ? FINE : WHOLE)(value);

export const words = (name) => name.replaceAll("_", " ");

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const sentence = (text) => `${capital(text).replace(/\.$/, "")}.`;

export const joined = (...parts) => parts.filter(Boolean).join(" · ");

/** Some generated ids differ only at their start, and some only at their end. Those that people make are whole. */
export const shortId = (id) => (/^[0-9a-f-]{20,}$/i.test(id) ? `${id.slice(0, 8)}…${id.slice(-6)}` : id);

export function duration(seconds) {
  seconds = Math.max(0, seconds);
  if (seconds < 0.95) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 9.95) return `${+seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${+(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86_400)} d`;
}

/** For what grows while it is watched: whole seconds do not flicker. */
export const age = (seconds) => (seconds < 10 ? `${Math.max(0, Math.round(seconds))} s` : duration(seconds));

/** 1:05, or 2:01:05. */
export function stopwatch(seconds, decimals = 0) {
  const [whole, fraction] = Math.max(0, seconds).toFixed(decimals).split(".");
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  const two = (value) => String(value).padStart(2, "0");
  return `${hours ? `${hours}:${two(minutes)}` : minutes}:${two(whole % 60)}${fraction ? `.${fraction}` : ""}`;
}

export const moment = (time) => MOMENT(time * 1000);

/** A map, since agents choose many of the names that are looked up, and "constructor" is a name. */
export const lookup = (table) => new Map(Object.entries(table));
