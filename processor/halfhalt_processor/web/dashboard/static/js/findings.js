// A finding's account of itself: which calls, which threshold, what was sent, and whether it was applied.

import { h } from "./dom.js";
import { falseAlarm, isAlarm } from "./false_alarm.js";
import { capital, count, duration, joined, lookup, number, rounded, shortId, words } from "./format.js";
import { icon } from "./icons.js";
import { releaseButton } from "./orders.js";
import { badge, code, holdsIn, isStop } from "./parts.js";
import { link, runLink } from "./route.js";

const OUTCOMES = lookup({
  applied: ["green", "The agent confirmed it."],
  accepted: ["grey", "The agent has it, and its model has not had it yet."],
  unread: ["red", "The run ended, and its model never had it."],
  done: ["green", "No agent had to answer."],
  pending: ["grey", "No receipt has come."],
  held: ["grey", "Another pause still holds the run."],
  stale: ["grey", "The run had moved on."],
  unknown: ["grey", "The agent does not know the run."],
  withdrawn: ["grey", "It was lifted before a receipt came."],
  unsupported: ["red", "The agent cannot do this."],
  undelivered: ["red", "No receipt came in time."],
});
const WITHHELD = lookup({
  observe: "observe mode",
  nudge: "nudge mode",
  holdout: "the holdout",
  cap: "the cap on cancels",
});
const ENDINGS = lookup({ abandoned: "its callers left" });
const MOST_RECEIPTS = 5;

export const troubleTone = ({ detector }) => (detector === "stall" || detector === "breaker" ? "red" : "amber");

export const detectorBadge = (finding) =>
  badge(troubleTone(finding), icon(finding.detector, "troubled"), words(finding.detector ?? finding.kind));

export const actionBadge = (action) => badge(isStop(action) ? "red" : "violet", icon(action), words(action));

export const answerBadge = () =>
  h("span.outcome.green", { title: "The model says that it is intended." }, icon("answer"), "answered");

/** How a breaker's outage ended. That says more than the receipt for its last throttle, which may have held nobody. */
export const endingBadge = (cause) =>
  h("span.outcome", { class: cause === "recovered" ? "green" : "grey" }, ENDINGS.get(cause) ?? cause);

export function outcomeBadge({ outcome, withheld, receipts = [] }) {
  if (outcome === "undelivered" && receipts.some(({ status }) => status === "applied"))
    return h("span.outcome.amber", { title: "Some agents did not answer." }, icon("troubled"), "partly applied");
  const [tone, title] = OUTCOMES.get(outcome) ?? ["grey"];
  const text = withheld ? `withheld by ${WITHHELD.get(withheld) ?? withheld}` : outcome;
  return h(
    "span.outcome",
    { class: tone, title },
    icon(tone === "green" ? "ok" : tone === "red" ? "troubled" : "wait"),
    text,
  );
}

/** Whom a command is for, or what a silence matches. `runOf` is the agent of the run that it names. */
export function target({ execution_id, agent, dependency, detector, tool_name }, namespace, runOf) {
  const parts = [
    execution_id && [
      "run ",
      h("a.mono", { href: runLink(namespace, execution_id) }, shortId(execution_id)),
      runOf && !agent && [" of ", h("b", runOf)],
    ],
    agent && ["agent ", h("a", { href: link("runs", { agent, namespace }) }, agent)],
    dependency && ["dependency ", h("b", dependency)],
    detector && ["detector ", h("b", detector)],
    tool_name && ["tool ", h("b", tool_name)],
  ].filter(Boolean);
  if (namespace && (namespace !== "default" || !parts.length)) parts.push(["namespace ", h("b", namespace)]);
  return h("span", parts.length ? parts.map((part, index) => [index && ", ", part]) : "everything, in every namespace");
}

function perTime(rate) {
  const [seconds, unit] = rate >= 1 ? [1, "a second"] : rate * 60 >= 1 ? [60, "a minute"] : [3600, "an hour"];
  return `${rounded(rate * seconds)} steps and calls ${unit}`;
}

export function terms({ action, rate, step, follows, calls = [] }) {
  if (action === "interrupt" && step) return `the reply of step ${step}`;
  if (action === "wrap_up") return step ? `step ${step} is its last` : "one last step";
  if (follows) return "it went on after the wrap-up";
  if (action === "throttle") return rate ? `${perTime(rate)}, per process` : "nothing passes";
  return action === "block" || action === "interrupt"
    ? [...new Set(calls.map((call) => call.tool_name))].join(", ")
    : "";
}

/** The same for a command of the audit trail. A release is for whom its command or silence was. */
export function aimOf({ command, namespace, released, released_silence, breaker }, runOf) {
  if (breaker) return h("span", "the breaker of ", target(released.target ?? {}, namespace));
  if (!command.releases) return target(command.target ?? {}, namespace, runOf);
  if (!(released || released_silence))
    return h("a.mono", { href: link("audit", { q: command.releases }) }, command.releases);
  return h(
    "span",
    `the ${released?.action ?? "silence"} of `,
    target(released_silence ?? released.target ?? {}, namespace, runOf),
  );
}

export const byWhom = ({ issuer = "operator", reason }) => [h("b", issuer), reason && `: ${reason}`];

export const intended = (reason, steps) => [
  reason ? h("q", reason) : "It is intended.",
  h("span.muted", ` That buys ${count(steps, "more step")}.`),
];

export const inForce = (status, id) =>
  holdsIn(status).some(({ command }) => command.id === id) ||
  status.silences.some((one) => one.id === id) ||
  status.breakers.some((one) => one.command_id === id);

export const fact = (name, ...value) => h(".fact", h("dt", name), h("dd", value));

export function findingFacts({ namespace, finding, commands, silenced_by, answer, false_alarm }, status) {
  const call = ({ tool_name, preview, count: times = 1 }) =>
    h(".evidence", code([h("b", tool_name), " ", preview]), times > 1 && h("span.times", `×${number(times)}`));
  const idle = silenced_by ? `None: silenced by ${silenced_by}` : "None: this is only reported";
  return h(
    "dl.facts",
    finding.evidence && fact("Evidence", finding.evidence.map(call)),
    finding.dependency && !finding.evidence && fact("Dependency", code(finding.dependency)),
    finding.detector === "across_runs" && earlierRuns(finding, namespace),
    fact("Threshold", meter(finding)),
    commands.length ? commands.map((one) => commandRows(one, status)) : fact("Command", h("span.muted", idle)),
    answer && fact("Answer", intended(answer.reason, answer.steps)),
    false_alarm && fact("False alarm", "Marked by ", byWhom(false_alarm.control)),
    !status.read_only && isAlarm(finding) && fact("", falseAlarm(namespace, finding, false_alarm)),
  );
}

/** A run that was given no correlation id has its root's id as one, which no other run shares. */
function earlierRuns({ session_id, correlation_id, root_execution_id }, namespace) {
  const series = Object.entries({ Session: session_id, Correlation: correlation_id })
    .filter(([, id]) => id && id !== root_execution_id)
    .map(([kind, id]) => h("a", { href: link("run", { namespace }, id) }, `${kind} ${shortId(id)}`));
  return fact("Earlier runs", h(".line", series));
}

export const commandFacts = (one, status) => h("dl.facts", commandRows(one, status));

function commandRows(one, status) {
  const { command, receipts, lift, ended_by, ended_at } = one;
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
      ["nudge", "wrap_up"].includes(command.action) &&
        command.text &&
        h("details", h("summary", "What the model is told"), h("blockquote", command.text)),
    ),
    fact(
      "Receipt",
      receipts.length ? receipts.slice(-MOST_RECEIPTS).map(receipt) : h(".line", outcomeBadge(one)),
      receipts.length > MOST_RECEIPTS &&
        h(".muted", `and ${count(receipts.length - MOST_RECEIPTS, "other")}; in all, ${one.outcome}`),
    ),
    ended_by
      ? endedFact(ended_by, ended_at - one.time, endedVerb(one))
      : lift && fact("Lifted", h("span.muted", `${capital(causeOf(lift))}, after ${duration(lift.time - one.time)}`)),
  ];
}

const causeOf = ({ cause }) => ENDINGS.get(cause) ?? cause;

export const endedFact = (by, after, verb = `${by.action}d`) =>
  fact(capital(verb), h("span.muted", `After ${duration(after)}, by `), byWhom(by));

/** What ends a breaker's release arms it again. */
export const endedVerb = ({ breaker, ended_by }) => (breaker ? "re-armed" : `${ended_by.action}d`);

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
