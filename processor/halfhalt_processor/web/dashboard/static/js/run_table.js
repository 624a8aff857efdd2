// Runs as the rows of a table.

import { h } from "./dom.js";
import { actionBadge, detectorBadge } from "./findings.js";
import { age, compact, count, money, moment, number } from "./format.js";
import { icon } from "./icons.js";
import { ordersFor, runButton } from "./orders.js";
import { ago, badge, code, idText, isOpen, prose, stateBadge, stateOf, table, toneOf } from "./parts.js";
import { chosenNamespace, runLink } from "./route.js";

const COLUMNS = [
  ["Status", "state"],
  ["Agent", "who"],
  ["What is happening", "what"],
  ["Steps", "figure"],
  ["Calls", "figure"],
  ["Tokens", "figure spare"],
  ["Cost", "figure spare"],
  ["Time", "figure"],
  ["Actions", "do"],
];
const ON_ITS_PAGE = ["nudge", "wrap_up"];
const WAITS = new Map([
  ["person", "a person"],
  ["pause", "someone to resume it"],
  ["throttle", "its turn at the gate"],
]);

/** `page` is an answer of the route `runs`. */
export const runTable = (page, status, name = "") =>
  table(
    `runs ${name}`,
    COLUMNS,
    page.runs.map((run) => row(run, page, status)),
  );

function row(run, { now, namespaces }, status) {
  const [state, href] = [stateOf(run), runLink(run.namespace, run.execution_id)];
  const onclick = ({ target }) => {
    if (!target.closest("a, button") && getSelection().isCollapsed) location.hash = href;
  };
  const actions = isOpen(run) ? ordersFor(status, run, []).filter((action) => !ON_ITS_PAGE.includes(action)) : [];
  const mixed = namespaces.length > 1 && !chosenNamespace();
  return {
    key: `${run.namespace} ${run.execution_id}`,
    class: isOpen(run) ? (run.troubled || run.stopping) && `marked ${toneOf(state)}` : "ended",
    onclick,
    cells: [
      stateBadge(state),
      [
        h("a.name.cut", { href, title: run.agent }, run.agent || "(no name)"),
        h(
          "span.id.place",
          mixed && h("span.cut", `${run.namespace} /`),
          idText(run.execution_id),
          run.parent_execution_id && h("span", { title: "It has a parent" }, icon("child")),
        ),
      ],
      happening(run, now),
      number(run.steps),
      number(run.calls),
      compact(run.tokens),
      money(run.cost),
      h(
        "time",
        { title: `Started ${moment(run.started_at)}` },
        age((isOpen(run) ? now : run.seen_at) - run.started_at),
      ),
      actions.map((action) => runButton(status, action, run, { text: "" })),
    ],
  };
}

function happening(run, now) {
  const finding = run.last_finding;
  const action = run.last_action && actionBadge(run.last_action);
  const holdout = run.group === "control" && h("span", { title: "It is only observed." }, badge("grey", "holdout"));
  if (finding && (run.troubled || !isOpen(run)) && run.stopping !== "cancel") {
    return h(
      ".trouble",
      h("span.line", detectorBadge(finding), action, holdout),
      h("span.message", { title: finding.message }, prose(finding.message)),
      h("span.muted.when", ago(finding.time, now)),
    );
  }
  let doing = run.doing ? ["Calling ", code(run.doing)] : "Working";
  if (run.waiting) doing = `Waiting for ${WAITS.get(run.waiting) ?? run.waiting}`;
  if (run.stopping === "cancel") doing = ["Cancelled, but still ", run.doing ? ["in ", code(run.doing)] : "at work"];
  if (run.status === "unknown") doing = `No processor watches it; last seen ${age(now - run.seen_at)} ago`;
  if (!isOpen(run)) doing = `Ended ${age(now - run.seen_at)} ago`;
  const more = [finding && `after ${count(run.findings ?? 1, "finding")}`, holdout && "in the holdout"];
  return [
    run.prompt && h("span.prompt.cut", { title: run.prompt }, run.prompt),
    h(
      "span.muted.cut",
      doing,
      more.map((text) => text && ` · ${text}`),
    ),
  ];
}
