// All that one execution did, in order.

import { h } from "../dom.js";
import { actionBadge, outcomeBadge, troubleTone } from "../findings.js";
import { age, compact, count, duration, joined, lookup, money, moment, number, stopwatch, words } from "../format.js";
import { icon } from "../icons.js";
import { badge, stateBadge } from "../parts.js";
import { runLink } from "../route.js";
import { endOf } from "./troubles.js";

const WAITS = lookup({ person: "Waiting for a person", pause: "Paused", throttle: "Throttled" });
const TITLES = lookup({
  gap: "Nothing under way",
  message: "User message",
  progress: "Progress",
  restart: "Started again",
});
const ICONS = lookup({ gap: "stall", retry: "loop", progress: "ok", restart: "resume" });

export function activity(lane, timeline) {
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
        h(".line", h("b", `${action} by ${issuer}`), outcomeBadge(one.command)),
      );
    }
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
    return item(
      one.start,
      one.kind === "call" && "call",
      ICONS.get(one.kind) ?? (one.kind === "left_out" ? "other" : one.kind),
      work(one, lane),
      took,
    );
  }

  const ending = [
    h(".line", stateBadge(lane.status), lane.cancelled_by && h("span.muted", `by ${lane.cancelled_by}`)),
    preview(lane.response),
  ];
  return h(
    "ol.activity",
    { key: lane.execution_id },
    item(lane.started_at, null, "resume", [h("b", "Started"), preview(lane.prompt)]),
    lane.rows.map(row),
    lane.ended_at && item(lane.ended_at, null, lane.status === "completed" ? "ok" : "cancel", ending),
  );
}

const preview = (text, kind) => text && h(".preview", { class: kind }, text);

const spent = ({ tokens, cost }) => h("span.muted", joined(tokens && `${compact(tokens)} tokens`, money(cost)));

function work(row, lane, repeated) {
  const { kind, name, outcome = "ok", attempts = 1 } = row;
  if (kind === "left_out")
    return h("span.muted", `${row.count === 0 ? "Some" : number(row.count ?? 1)} rows are left out`);
  if (kind === "child") {
    return h(
      ".line",
      h("a.name", { href: runLink(lane.namespace, row.id) }, name || "(no name)"),
      stateBadge(outcome === "open" ? "running" : outcome),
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
      outcome !== "ok" && badge(tone, outcome === "open" ? "under way" : outcome),
    ),
    preview(row.output, outcome === "failed" ? "answer red" : "answer"),
  ];
}
