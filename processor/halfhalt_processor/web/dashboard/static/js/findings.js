// A finding's account of itself: which calls, which threshold, what was sent, and whether it was applied.

import { h } from "./dom.js";
import { capital, count, duration, joined, lookup, number, rounded, shortId, words } from "./format.js";
import { icon } from "./icons.js";
import { releaseButton } from "./orders.js";
import { badge, code } from "./parts.js";
import { link, runLink } from "./route.js";

const OUTCOMES = lookup({
  applied: ["green", "The agent confirmed it."],
  accepted: ["grey", "The agent has it, and its model has not had it yet."],
  unread: ["red", "The run ended, and its model never had it."],
  pending: ["grey", "No receipt has come."],
  stale: ["grey", "The run had moved on."],
  unknown: ["grey", "The agent does not know the run."],
  withdrawn: ["grey", "It was lifted before a receipt came."],
  unsupported: ["red", "The agent cannot do this."],
  undelivered: ["red", "No receipt came in time."],
});
const WITHHELD = lookup({ observe: "observe mode", nudge: "nudge mode", cap: "the cap on cancels" });
const MOST_RECEIPTS = 5;

export const troubleTone = ({ detector }) => (detector === "stall" || detector === "breaker" ? "red" : "amber");

export const detectorBadge = (finding) =>
  badge(troubleTone(finding), icon(finding.detector, "troubled"), words(finding.detector ?? finding.kind));

export const actionBadge = (action) => badge(action === "cancel" ? "red" : "violet", icon(action), action);

export function outcomeBadge({ outcome, withheld, command }) {
  // No agent answers the release of a silence or a breaker.
  if (outcome === "pending" && command?.action === "release") return h("span.outcome.grey", "no receipt");
  const [tone, title] = OUTCOMES.get(outcome) ?? ["grey"];
  const text = withheld ? `withheld by ${WITHHELD.get(withheld) ?? withheld}` : outcome;
  return h(
    "span.outcome",
    { class: tone, title },
    icon(outcome === "applied" ? "ok" : tone === "red" ? "troubled" : "wait"),
    text,
  );
}

/** Whom a command is for, or what a silence matches. */
export function target({ execution_id, agent, dependency, detector, tool_name }, namespace) {
  const parts = [
    execution_id && ["run ", h("a.mono", { href: runLink(namespace, execution_id) }, shortId(execution_id))],
    agent && ["agent ", h("a", { href: link("runs", { agent, namespace }) }, agent)],
    dependency && ["dependency ", h("b", dependency)],
    detector && ["detector ", h("b", detector)],
    tool_name && ["tool ", h("b", tool_name)],
  ].filter(Boolean);
  if (namespace && (namespace !== "default" || !parts.length)) parts.push(["namespace ", h("b", namespace)]);
  return h("span", parts.length ? parts.map((part, index) => [index && ", ", part]) : "everything, in every namespace");
}

export function terms({ action, rate, calls = [] }) {
  if (action === "throttle") return rate ? `${rounded(rate)} calls a second` : "nothing passes";
  return action === "block" || action === "interrupt"
    ? [...new Set(calls.map((call) => call.tool_name))].join(", ")
    : "";
}

export const inForce = (status, id) =>
  status.commands.some(({ command }) => command.id === id && command.action !== "cancel") ||
  status.silences.some((one) => one.id === id) ||
  status.breakers.some((one) => one.command_id === id);

export const fact = (name, ...value) => h(".fact", h("dt", name), h("dd", value));

export function findingFacts({ finding, commands, silenced_by }, status) {
  const call = ({ tool_name, preview, count: times = 1 }) =>
    h(".evidence", code([h("b", tool_name), " ", preview]), times > 1 && h("span.times", `×${number(times)}`));
  const idle = silenced_by ? `None: silenced by ${silenced_by}` : "None: this is only reported";
  return h(
    "dl.facts",
    finding.evidence && fact("Evidence", finding.evidence.map(call)),
    finding.dependency && !finding.evidence && fact("Dependency", code(finding.dependency)),
    fact("Threshold", meter(finding)),
    commands.length ? commands.map((one) => commandRows(one, status)) : fact("Command", h("span.muted", idle)),
  );
}

export const commandFacts = (one, status) => h("dl.facts", commandRows(one, status));

function commandRows(one, status) {
  const { command, receipts, lift } = one;
  const about = joined(
    terms(command),
    command.duration && `for ${duration(command.duration)}`,
    !command.finding_id && `by ${command.issuer}`,
  );
  const receipt = (record) =>
    h(
      ".line",
      outcomeBadge({ outcome: record.status }),
      h(
        "span.muted",
        joined(
          `after ${duration(record.time - one.time)}`,
          receipts.length > 1 && shortId(record.execution_id ?? record.emitter),
        ),
      ),
    );
  return [
    fact(
      "Command",
      h(
        ".line",
        actionBadge(command.action),
        h("span.muted", about),
        inForce(status, command.id) && releaseButton(status, command.id, `this ${command.action}`),
      ),
      command.action === "nudge" &&
        command.text &&
        h("details", h("summary", "What the model is told"), h("blockquote", command.text)),
    ),
    fact(
      "Receipt",
      receipts.length ? receipts.slice(-MOST_RECEIPTS).map(receipt) : h(".line", outcomeBadge(one)),
      receipts.length > MOST_RECEIPTS &&
        h(".muted", `and ${count(receipts.length - MOST_RECEIPTS, "other")}; in all, ${one.outcome}`),
    ),
    lift && fact("Lifted", h("span.muted", `${capital(lift.cause)}, after ${duration(lift.time - one.time)}`)),
  ];
}

function meter(finding) {
  const { score = 0, threshold = 0 } = finding;
  const shown = finding.detector === "stall" ? duration : rounded;
  const share = (value) => Math.max(0, value / (1.25 * Math.max(score, threshold) || 1));
  return h(
    ".line",
    h("span.meter", {
      class: troubleTone(finding),
      style: `--score: ${share(score)}; --threshold: ${share(threshold)}`,
    }),
    h("span", "score ", h("b", shown(score)), h("span.muted", `, threshold ${shown(threshold)}`)),
  );
}
