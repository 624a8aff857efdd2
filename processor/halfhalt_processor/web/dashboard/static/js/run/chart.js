// The tree and its timeline: a lane for each execution, with troubles as bands and interventions as flags.

import { h } from "../dom.js";
import { troubleTone } from "../findings.js";
import { age, count, duration, joined, lookup, number, stopwatch, words } from "../format.js";
import { icon } from "../icons.js";
import { isStop, stateOf, toneOf } from "../parts.js";
import { changed, runLink } from "../route.js";
import { endOf, troublesOf } from "./troubles.js";

const STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600];
const WAITS = lookup({ person: "waits for a person", pause: "paused", throttle: "throttled" });
const LEGEND = [
  ["step", "step"],
  ["call", "call"],
  ["failed", "failed"],
  ["refused", "refused"],
  ["wait", "waiting"],
  ["gap", "gap"],
];
const MOST_LEVELS = 4;
const OVERLAP = 0.002; // seconds that do not make work parallel
// In pixels.
const TICK_ROOM = 90;
const LETTER = 6.4;
const FLAG = 32;

/** The seconds from the tree's start that the address asks for, if any. */
export function zoomOf(query) {
  const [from, to] = [Number(query.from), Number(query.to)];
  return to - from >= 0.009 && to < 1e9 && [from, to];
}

export const zoomTo = ({ start, end }, origin) =>
  changed({ from: (start - origin - 0.01).toFixed(2), to: (end - origin + 0.01).toFixed(2) });

export function chart(timeline, lanes, selected, query) {
  const origin = timeline.started_at;
  const length = Math.max((timeline.ended_at ?? timeline.now) - origin, 0.05);
  const zoomed = zoomOf(query);
  const [from, to] = zoomed || [0, length * 1.015];
  const width =
    document.querySelector(".axis")?.clientWidth ||
    (innerWidth > 720 ? Math.min(innerWidth, 1360) - 290 : innerWidth - 50);
  const scale = { origin, from, to, width, now: timeline.now, at: (time) => (time - origin - from) / (to - from) };
  const ticks = ticksOf(scale);
  return h(
    "section.card.chart",
    h(
      "header",
      h("h2", "Timeline"),
      zoomed
        ? h("a.button.small", { href: changed({ from: null, to: null }) }, "Show the whole run")
        : h("span.muted.wide-only", "Drag to zoom"),
      h(
        "ul.legend",
        LEGEND.map(([kind, text]) => h("li", h("span.span", { class: kind }), text)),
      ),
    ),
    h(
      ".lane.ruler",
      h("span"),
      h(
        ".axis",
        ticks.map(({ at, text }) => at < 1 - 30 / width && h("span", { style: `--at: ${at}` }, text)),
      ),
    ),
    h(
      ".lanes",
      { style: `--first: ${ticks[0].at}; --every: ${ticks[0].every}`, onpointerdown: (event) => drag(event, scale) },
      lanes.map((lane) => laneOf(lane, lane === selected && lanes.length > 1, scale, query)),
    ),
    timeline.executions_left_out &&
      h(
        "p.footnote",
        `${count(timeline.executions_left_out, "more execution")} had no room. Those with findings or failures come first, and each is in its parent's activity.`,
      ),
  );
}

function ticksOf({ from, to, width }) {
  const least = ((to - from) * TICK_ROOM) / width;
  const step = STEPS.find((one) => one >= least) ?? Math.ceil(least / 43_200) * 43_200;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(1, Math.floor(to / step) - first + 1) }, (_, index) => {
    const time = (first + index) * step;
    return {
      at: (time - from) / (to - from),
      every: step / (to - from),
      text: stopwatch(time, step < 0.1 ? 2 : step < 1 ? 1 : 0),
    };
  });
}

function laneOf(lane, selected, scale, { from, to, repeats }) {
  const state = stateOf(lane);
  const last = lane.ended_at ?? scale.now;
  const troubles = troublesOf(lane, scale.now)
    .map((trouble) => band(trouble, scale))
    .filter(Boolean);
  const flags = flagsOf(lane, scale);
  const place = stacker();
  const work = lane.rows.filter(
    (row) => !(row.finding || row.command || row.kind === "child" || row.kind === "answer"),
  );
  const bars = work.map((row) => ({
    level: place(row.start, endOf(row, last) - OVERLAP),
    view: bar(row, last, scale),
  }));
  const height = (all) => Math.max(0, ...all.map((one) => one.level + 1));
  const href = runLink(lane.namespace, lane.execution_id, { from, to, repeats });
  return h(
    ".lane",
    { key: lane.execution_id, class: selected && "selected", "data-row": true, tabindex: "-1" },
    h(
      "a.label",
      {
        href,
        style: `--depth: ${Math.min(lane.depth, 6)}`,
        "aria-current": selected && "true",
        title: lane.execution_id,
      },
      lane.depth && icon("child"),
      h("b.cut", lane.agent || "(no name)"),
      lane.failures && h("span.failures.red", { title: `${number(lane.failures)} failed` }, number(lane.failures)),
      h("span.state", { class: toneOf(state) }, words(state)),
    ),
    h(
      ".track",
      { style: `--banded: ${troubles.length ? 1 : 0}; --bars: ${height(bars) || 1}; --flags: ${height(flags)}` },
      troubles,
      span("life", lane.started_at, last, scale),
      [...Map.groupBy(bars, (one) => one.level)].map(([level, all]) =>
        h(
          ".level",
          { style: `--level: ${level}` },
          all.map((one) => one.view),
        ),
      ),
      flags.map((flag) => flag.view),
    ),
  );
}

/** Nothing if it is out of view. Its text is left out where it would not fit. */
function span(kind, start, end, scale, title, text, href) {
  const [left, right] = [Math.max(scale.at(start), 0), Math.min(scale.at(end), 1)];
  const fits = text && (right - left) * scale.width > text.length * LETTER + 8;
  return (
    right >= left &&
    h(
      href ? "a.span" : "span.span",
      { class: kind, title, href, draggable: "false", style: `--at: ${left}; --size: ${right - left}` },
      fits && text,
    )
  );
}

function kindOf({ kind, outcome }) {
  if (kind === "retry" || outcome === "failed") return "failed";
  if (kind !== "step" && kind !== "call") return kind;
  return ["ok", "open", "unfinished"].includes(outcome) ? kind : "refused";
}

function bar(row, last, scale) {
  const end = endOf(row, last);
  if (row.rows) return rounds(row, scale);
  if (row.kind === "left_out") {
    const text = row.count === 0 ? "many rows" : count(row.count ?? 1, "row");
    const kind = row.failures ? "left_out failed" : "left_out";
    return span(kind, row.start, end, scale, `Zoom to these ${text}`, text, zoomTo(row, scale.origin));
  }
  const text = {
    call: joined(row.name, row.attempts && count(row.attempts, "attempt")),
    wait: WAITS.get(row.name) ?? row.name,
    gap: `nothing for ${age(end - row.start)}`,
  }[row.kind];
  const title = joined(words(row.kind), row.name, row.input, row.outcome, end > row.start && duration(end - row.start));
  return span(
    `${kindOf(row)} ${row.outcome === "open" ? "open" : ""} ${row.errors ? "retried" : ""}`,
    row.start,
    end,
    scale,
    title,
    text,
  );
}

/** Only a repeat's last round has its own times, so the rounds are drawn evenly over it. */
function rounds(row, scale) {
  const main = row.rows.findLast((one) => one.kind === "call") ?? row.rows[0];
  const title = `${row.rows.map((one) => one.name || one.kind).join(", ")} ×${number(row.count)} · ${duration(row.end - row.start)}`;
  const room = (scale.at(row.end) - scale.at(row.start)) * scale.width;
  const label = `${main.name ?? main.kind} ×${number(row.count)}`;
  const text = room > label.length * LETTER + 8 ? label : `×${number(row.count)}`;
  return span(`${kindOf(main)} repeat`, row.start, row.end, scale, title, text);
}

function band({ finding, start, end }, scale) {
  const [left, right] = [Math.max(scale.at(start), 0), Math.min(scale.at(end), 1)];
  const name = words(finding.kind === "lost" ? finding.kind : finding.detector);
  const text = finding.detector === "stall" ? `${name}, ${age(end - start)}` : name;
  const props = {
    class: `${troubleTone(finding)} ${left > 0.8 ? "late" : ""}`,
    title: finding.message,
    style: `--at: ${left}; --size: ${right - left}`,
  };
  return right >= left && h("span.band", props, h("span", icon(finding.detector, "troubled"), text));
}

/** Gives a function that puts each stretch on the first level that has room for it. */
function stacker() {
  const taken = Array(MOST_LEVELS).fill(-Infinity);
  return (start, end) => {
    const free = taken.findIndex((until) => until <= start);
    const level = free < 0 ? taken.indexOf(Math.min(...taken)) : free;
    taken[level] = Math.max(taken[level], end);
    return level;
  };
}

/** The cancel that follows a finding's wrap-up comes later, and gets a flag of its own. */
function withLaterCancels(row) {
  const cancels = row.finding?.commands.filter(({ command }) => command.follows) ?? [];
  return [row, ...cancels.map((one) => ({ ...row, start: one.time, command: one }))];
}

function flagsOf(lane, scale) {
  const place = stacker();
  return lane.rows.flatMap(withLaterCancels).flatMap((row) => {
    const at = scale.at(row.start);
    const one = row.command ?? row.finding?.commands.findLast(({ command }) => !command.follows);
    if (!(row.finding || row.command) || at < 0 || at > 1) return [];
    const finding = row.finding?.finding;
    const outcome = row.finding?.answer ? "answered" : one?.outcome;
    const text = one
      ? words(one.command.action) + (outcome === "applied" ? "" : `, ${outcome}`)
      : row.finding.silenced_by
        ? "silenced"
        : "reported";
    const size = FLAG + text.length * LETTER;
    const flipped = at * scale.width + size > scale.width;
    const left = at * scale.width - (flipped ? size : 0);
    const level = place(left, left + size);
    const tone = !one ? troubleTone(finding) : isStop(one.command.action) ? "red" : "violet";
    const props = {
      class: `${tone} ${flipped ? "flipped" : ""} ${one?.outcome === "applied" ? "" : "hollow"}`,
      style: `--at: ${at}; --level: ${level}`,
      title: finding?.message ?? joined(`By ${one.command.issuer}`, one.command.reason),
      onclick: () => reveal(lane, finding?.id ?? one.command.id),
    };
    return [{ level, view: h("button.flag", props, icon(one?.command.action ?? "troubled"), text) }];
  });
}

function reveal(lane, id) {
  const note = document.getElementById(`note-${id}`);
  if (note) note.focus();
  else location.hash = runLink(lane.namespace, lane.execution_id);
}

function drag(down, { from, to }) {
  if (down.button || down.pointerType === "touch" || !down.target.closest(".track") || down.target.closest("button"))
    return;
  const lanes = down.currentTarget;
  const box = document.querySelector(".axis").getBoundingClientRect();
  const ends = ({ clientX }) =>
    [down.clientX, clientX].map((x) => Math.min(Math.max(x, box.left), box.right)).sort((a, b) => a - b);
  const chart = lanes.parentElement; // whose style no drawing touches
  const dragging = new AbortController();
  const on = (name, listener) => addEventListener(name, listener, { signal: dragging.signal });
  const stop = () => {
    dragging.abort();
    chart.style.cssText = "";
  };
  on("pointermove", (event) => {
    const [left, right] = ends(event);
    chart.style.cssText = `--drag-left: ${left - lanes.getBoundingClientRect().left}px; --drag-width: ${right - left}px`;
  });
  on("pointercancel", stop);
  on("pointerup", (event) => {
    const [left, right] = ends(event);
    const time = (x) => (from + ((x - box.left) / box.width) * (to - from)).toFixed(2);
    stop();
    if (right - left <= 8) return;
    // A drag that begins and ends on a link is no click on it.
    addEventListener("click", (click) => click.preventDefault(), { capture: true, signal: AbortSignal.timeout(50) });
    location.hash = changed({ from: time(left), to: time(right) });
  });
}
