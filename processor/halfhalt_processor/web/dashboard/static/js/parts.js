// What several pages are made of.

import { h } from "./dom.js";
import { age, lookup, moment, number, words } from "./format.js";
import { icon } from "./icons.js";
import { change, changed } from "./route.js";

export const PAGE_SIZE = 50;
const PERIODS = {
  "15m": "15 minutes",
  "1h": "hour",
  "6h": "6 hours",
  "24h": "24 hours",
  "7d": "7 days",
  "30d": "30 days",
};
export const FOR_EVER = "366d";
const TONES = lookup({
  running: "blue",
  troubled: "amber",
  paused: "violet",
  throttled: "violet",
  pausing: "violet",
  wrapping_up: "amber",
  wrapped_up: "amber",
  cancelling: "red",
  lost: "red",
  error: "red",
  completed: "green",
});

export const badge = (tone, ...text) => h("span.badge", { class: tone }, text);

export const code = (text) => h("code", text);

/** Our messages put names and commands between backticks. */
export const prose = (text) => text.split(/`([\w.:/ -]{1,80})`/).map((part, index) => (index % 2 ? code(part) : part));

export const ago = (time, now) => h("time", { title: moment(time) }, `${age(now - time)} ago`);

/** Where there is no room, it loses its middle: ids that count or tell the time differ only at their end. */
export const idText = (id) =>
  h("span.squeezed", { title: id }, h("span.cut", id.slice(0, -6)), h("span", id.slice(-6)));

/** A stop stays in force for late descendants, but holds nobody. */
export const isStop = (action) => action === "cancel" || action === "wrap_up";

export const holdsIn = (status) => status.commands.filter(({ command }) => !isStop(command.action));

/** Whether the run is known only from its traces, so that no command can reach it. */
export const isTraced = (run) => run.labels?.via === "otlp";

/** A breaker that an operator has turned off is closed, but it is not well. */
export const breakerState = ({ state, off_until }, { now }) => (off_until > now ? "off" : state);

export const isOpen = (run) => ["running", "lost", "unknown"].includes(run.status);

/** A run's status, or what is more worth knowing of one that is running. */
export function stateOf({ status, waiting, troubled, stopping, pausing, wrapped_up }) {
  if (status !== "running") return wrapped_up ? "wrapped_up" : status;
  if (stopping) return stopping === "cancel" ? "cancelling" : "wrapping_up";
  if (waiting === "pause") return "paused";
  if (pausing) return "pausing";
  if (troubled) return "troubled";
  return waiting === "throttle" ? "throttled" : waiting ? "waiting" : status;
}

export const toneOf = (state) => TONES.get(state) ?? "grey";

export const stateBadge = (state) => h("span.badge.dotted", { class: toneOf(state) }, words(state));

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", about)), h(".actions", actions));

export const empty = (name, title, ...more) => h(".empty", h("span.halo", icon(name)), h("h2", title), more);

export const notice = (tone, name, ...text) => h(".notice", { class: tone }, icon(name), h("div", text));

/** A column is a title, or [title, class]. On a phone each row becomes a card, whose cells carry their titles. */
export function table(name, columns, rows) {
  const heads = columns.map((column) => [column].flat());
  const cell = (content, index) => h("td", { class: heads[index][1], "data-title": heads[index][0] }, content);
  return h(
    "table",
    { class: name },
    h(
      "thead",
      h(
        "tr",
        heads.map(([title, kind]) => h("th", { class: kind, scope: "col" }, title)),
      ),
    ),
    h(
      "tbody",
      rows.map(({ cells, ...props }) => h("tr", { "data-row": true, tabindex: "-1", ...props }, cells.map(cell))),
    ),
  );
}

let typing;

export function search(value, hint) {
  const oninput = ({ target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target === document.activeElement && change({ q: target.value }), 200);
  };
  // While someone types, the box is ahead of the address.
  const box = document.activeElement;
  const props = {
    type: "search",
    value: box?.id === "search" ? box.value : (value ?? ""),
    placeholder: hint,
    oninput,
    onchange: ({ target }) => target.isConnected && change({ q: target.value }),
  };
  return h(
    "label.search",
    icon("search"),
    h("input", {
      id: "search",
      "aria-label": `Filter: ${hint}`,
      maxlength: 1000,
      autocomplete: "off",
      spellcheck: "false",
      ...props,
    }),
    h("kbd", { "aria-hidden": "true" }, "/"),
  );
}

/** A menu that sets one parameter. A value from the address that is not among the choices joins them. */
export function menu(name, label, value, choices, choose = (one) => change({ [name]: one })) {
  const all = choices.some(([one]) => one === value) ? choices : [...choices, [value, value]];
  const onchange = ({ target }) => choose(target.value);
  return h(
    "select",
    { key: name, "aria-label": label, value, onchange },
    all.map(([one, text]) => h("option", { key: one, value: one }, text)),
  );
}

export const periodMenu = (value) =>
  menu("since", "Period", value, [
    ...Object.entries(PERIODS).map(([one, text]) => [one, `Last ${text}`]),
    [FOR_EVER, "All on record"],
  ]);

export function tabs(name, value, choices) {
  const tab = ([one, text, total]) =>
    h(
      "a",
      { key: one, href: changed({ [name]: one }), "aria-current": one === (value ?? "") && "true" },
      text,
      total != null && h("span.total", number(total)),
    );
  return h("nav.tabs", { "aria-label": `Filter by ${name}` }, choices.map(tab));
}

export function pager(query, shown, total, size = PAGE_SIZE) {
  const offset = Number(query.offset) || 0;
  const step = (text, key, to, possible) =>
    h(
      "a.button",
      { href: possible && changed({ offset: to }), "aria-disabled": !possible && "true", "data-key": key },
      text,
    );
  return (
    (total > size || offset > 0) &&
    h(
      "footer.pager",
      h(
        "span.muted",
        shown ? `${number(offset + 1)} to ${number(offset + shown)} of ${number(total)}` : `${number(total)} in all`,
      ),
      step("Previous", "[", Math.max(0, Math.min(offset, total) - size), offset > 0),
      step("Next", "]", offset + size, offset + shown < total),
    )
  );
}

export const cutNote = (since, what, ...advice) =>
  since && h("p.footnote", `There is no room here for ${what} before ${moment(since)}. `, advice);
