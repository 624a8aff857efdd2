// All that one execution did, in order.

import { sourceOf } from "../api.js";
import { h } from "../dom.js";
import { actionBadge, intended, outcomeBadge, troubleTone } from "../findings.js";
import { age, compact, count, duration, joined, lookup, money, moment, number, stopwatch, words } from "../format.js";
import { icon } from "../icons.js";
import { badge, pager, search, stateBadge, stateOf, tabs } from "../parts.js";
import { changed, runLink } from "../route.js";
import { zoomOf, zoomTo } from "./chart.js";
import { endOf } from "./troubles.js";

const WAITS = lookup({ person: "Waiting for a person", pause: "Paused", throttle: "Throttled" });
const TITLES = lookup({
  gap: "Nothing under way",
  message: "User message",
  progress: "Progress",
  restart: "Started again",
});
const ICONS = lookup({ gap: "stall", retry: "loop", progress: "ok", restart: "resume" });

const ROWS = 100;

/** What the address asks of the API. With none of it, a long run is shown without its uneventful middle. */
export const pagingOf = ({ show, q, offset }) =>
  (show || q) && { offset: offset ?? "0", limit: ROWS, q, failed: show === "failed" };

const isFailedChild = (row) => row.kind === "child" && (row.failures || ["error", "lost"].includes(row.outcome));

/** `page` is the answer to `pagingOf`, once it has come. */
export function activity(lane, timeline, page, query) {
  const zoom = zoomOf(query);
  const shortened = lane.rows.some((row) => row.kind === "left_out" && row.count !== 0);
  const choices = [
    ["", shortened ? "Outline" : "All"],
    (shortened || query.show === "all") && ["all", "Every row"],
    ["failed", "Failures", (lane.failures ?? 0) + lane.rows.filter(isFailedChild).length],
  ];
  const folding = { href: changed({ repeats: query.repeats ? null : "unfolded" }) };
  return h(
    "section.card",
    { "data-paged": true },
    h(
      "header",
      h("h2", "Activity", zoom && h("span.muted", ` from ${stopwatch(zoom[0], 1)} to ${stopwatch(zoom[1], 1)}`)),
      h("a.button.small", folding, query.repeats ? "Fold repeats" : "Unfold repeats"),
      h("button.small", { onclick: () => download(timeline) }, icon("download"), "JSON"),
    ),
    h(".toolbar", tabs("show", query.show, choices.filter(Boolean)), search(query.q, "Find a call or a result")),
    page?.total === 0 ? h("p.footnote", "No row matches.") : list(lane, timeline, pagingOf(query) && page, zoom),
    page && pager(query, page.rows.length, page.total, ROWS),
  );
}

function download(timeline) {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob([sourceOf(timeline)], { type: "application/json" }));
  anchor.download = `halfhalt-${timeline.root_execution_id.replace(/[^\w-]/g, "_")}.json`;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}

function list(lane, timeline, page, zoom) {
  const item = (time, kind, name, content, took) =>
    h(
      "li",
      { class: kind },
      h("time", { title: moment(time) }, stopwatch(time - timeline.started_at)),
      h("span.node", icon(name, "troubled")),
      h(".content", content),
      h("span.took", took),
    );

  function row(one) {
    const end = endOf(one, lane.ended_at ?? timeline.now);
    const took = end > one.start && (one.outcome === "open" ? age : duration)(end - one.start);
    if (one.finding) {
      const { finding, commands } = one.finding;
      const sent = commands.slice(0, 1).map((each) => [actionBadge(each.command.action), outcomeBadge(each)]);
      return item(
        one.start,
        `marked ${troubleTone(finding)}`,
        finding.detector,
        h(".line", h("b", `${words(finding.detector)}: ${words(finding.kind)}`), sent),
      );
    }
    if (one.command) {
      const { action, issuer } = one.command.command;
      return item(
        one.start,
        "marked violet",
        action,
        h(".line", h("b", `${words(action)} by ${issuer}`), outcomeBadge(one.command)),
      );
    }
    if (one.kind === "answer") {
      const said = [h("b", "The model answers"), h("div", intended(one.output, one.count ?? 1))];
      return item(one.start, "marked green", "answer", said);
    }
    if (one.kind === "left_out") return item(one.start, null, "other", leftOut(one, timeline), took);
    if (one.rows) {
      const title = h(".line", h("b", `${number(one.count)} times`), spent(one));
      return item(
        one.start,
        "repeat",
        "loop",
        [
          title,
          h(
            ".round",
            one.rows.map((each) => h("div", work(each, lane, true))),
          ),
        ],
        took,
      );
    }
    return item(one.start, one.kind === "call" && "call", ICONS.get(one.kind) ?? one.kind, work(one, lane), took);
  }

  const inView = (time, end = time) =>
    !zoom || (end - timeline.started_at >= zoom[0] && time - timeline.started_at <= zoom[1]);
  const cancel = lane.rows
    .flatMap((one) => one.finding?.commands ?? one.command ?? [])
    .find((one) => one.command.id === lane.cancelled_by);
  const by = lane.wrapped_up ?? cancel?.command.issuer ?? lane.cancelled_by;
  const ending = [
    h(".line", stateBadge(stateOf(lane)), by && h("span.muted", `by ${words(by)}`)),
    preview(lane.response),
  ];
  return h(
    "ol.activity",
    { key: lane.execution_id },
    !page &&
      inView(lane.started_at) &&
      item(lane.started_at, null, "resume", [h("b", "Started"), preview(lane.prompt)]),
    (page || lane).rows.filter((one) => inView(one.start, endOf(one, timeline.now))).map(row),
    !page &&
      lane.ended_at &&
      inView(lane.ended_at) &&
      item(lane.ended_at, null, lane.status === "completed" ? "ok" : "cancel", ending),
  );
}

const preview = (text, kind) => text && h(".preview", { class: kind }, text);

const spent = ({ tokens, cost }) => h("span.muted", joined(tokens && `${compact(tokens)} tokens`, money(cost)));

function leftOut(row, { started_at }) {
  if (row.count === 0) return h("a", { href: zoomTo(row, started_at) }, "Read this part of a very long run");
  const failed = row.failures ? `, ${number(row.failures)} of which failed` : "";
  return h(
    "a",
    { href: changed({ show: "all", offset: row.offset }) },
    `Show ${count(row.count ?? 1, "more row")}${failed}`,
  );
}

function work(row, lane, repeated) {
  const { kind, name, outcome = "ok", attempts = 1 } = row;
  if (kind === "child") {
    return h(
      ".line",
      h("a.name", { href: runLink(lane.namespace, row.id) }, name || "(no name)"),
      stateBadge(outcome === "open" ? "running" : outcome),
      row.failures && badge("red", `${number(row.failures)} failed`),
    );
  }
  const title = kind === "wait" ? (WAITS.get(name) ?? name) : TITLES.get(kind);
  const tone =
    outcome === "open" ? "blue" : outcome === "failed" ? "red" : outcome === "unfinished" ? "grey" : "violet";
  return [
    h(
      ".line",
      kind === "step"
        ? h("span.muted", repeated ? "Step" : `Step ${row.step ?? 0}`, name && ` · ${name}`)
        : h("b", { class: !title && "mono" }, title ?? (kind === "retry" ? `retry ${name ?? ""}` : name)),
      row.input && h("span.preview", row.input),
      !repeated && spent(row),
      attempts > 1 && badge("amber", kind === "retry" ? `attempt ${number(attempts)}` : count(attempts, "attempt")),
      row.repeating && badge("amber", "its reply repeated itself"),
      outcome !== "ok" && badge(tone, outcome === "open" ? "under way" : row.cut ? "cut" : outcome),
    ),
    row.errors?.map(({ number: attempt, error }) =>
      preview(`Attempt ${number(attempt)} failed${error && `: ${error}`}`, "red"),
    ),
    preview(
      row.output,
      outcome === "failed" || kind === "retry" ? "answer red" : row.fault ? "answer amber" : "answer",
    ),
  ];
}
