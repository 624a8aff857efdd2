// The audit trail: what was found, what was sent, and what came of it.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  actionBadge,
  commandFacts,
  detectorBadge,
  fact,
  findingFacts,
  inForce,
  outcomeBadge,
  target,
} from "../findings.js";
import { duration, moment, number } from "../format.js";
import { releaseButton } from "../orders.js";
import { ago, cutNote, empty, heading, PAGE_SIZE, pager, periodMenu, prose, search, tabs } from "../parts.js";
import { link, runLink } from "../route.js";

const KINDS = [
  ["", "All"],
  ["finding", "Findings"],
  ["command", "Operators' commands"],
  ["silence", "Silences"],
];

export default {
  title: () => "Audit trail",

  load: ({ query: { q, kind, namespace, since = "24h", offset } }) =>
    get("audit", { q, kind, namespace, since, offset, limit: PAGE_SIZE }),

  view: (data, { query }, status) => [
    heading(
      "Audit trail",
      "What was found, what was sent, and what came of it. It includes what observe mode would have done.",
    ),
    h(
      "section.card",
      h(
        ".toolbar",
        tabs("kind", query.kind, KINDS),
        search(query.q, "Filter by agent, id, action or person"),
        periodMenu(query.since ?? "24h"),
      ),
      data.entries.length
        ? data.entries.map((entry) => row(entry, data.now, status))
        : empty(
            "search",
            "Nothing is on record",
            h(
              "p",
              query.q || query.kind
                ? "Try fewer words, or a longer period."
                : "Nothing was found or sent in this period.",
            ),
          ),
      pager(query, data.entries.length, data.total),
    ),
    cutNote(data.complete_since, "records", "halfhalt findings"),
  ],
};

function row(entry, now, status) {
  const [what, who, text, result, facts] = (entry.finding ? found : entry.command ? sent : silenced)(entry, status);
  return h(
    "details.entry",
    { key: `${entry.kind} ${entry.id}`, "data-row": true, tabindex: "-1" },
    h(
      "summary",
      h("span.muted.when", ago(entry.time, now)),
      h("span.kind", what),
      h("span.who.cut", who),
      h("span.message", text),
      h("span.line.result", result),
    ),
    h(
      ".body",
      facts,
      h("dl.facts", fact("Time", moment(entry.time)), fact("Id", h("span.mono", entry.id))),
      entry.left_out &&
        h("p.muted", `${number(entry.left_out)} earlier ${entry.finding ? "commands" : "receipts"} are left out.`),
    ),
  );
}

function found({ namespace, finding: found }, status) {
  const { finding } = found;
  const last = found.commands.at(-1);
  return [
    detectorBadge(finding),
    finding.execution_id
      ? h("a.name", { href: runLink(namespace, finding.execution_id) }, finding.agent || "(no name)")
      : h("a.name", { href: link("breakers") }, finding.dependency),
    prose(finding.message),
    last
      ? [actionBadge(last.command.action), outcomeBadge(last)]
      : h("span.muted", found.silenced_by ? "silenced" : "reported"),
    findingFacts(found, status),
  ];
}

const byWhom = ({ issuer = "operator", reason }) => [h("b", issuer), reason && `: ${reason}`];

function sent({ namespace, command: one }, status) {
  const { command } = one;
  const whom = command.releases
    ? h("a.mono", { href: link("audit", { q: command.releases }) }, command.releases)
    : target(command.target ?? {}, namespace);
  return [actionBadge(command.action), whom, byWhom(command), outcomeBadge(one), commandFacts(one, status)];
}

function silenced({ id, silence: { control }, released_at, time }, status) {
  const held = inForce(status, id);
  const state = held ? "in force" : released_at ? `released after ${duration(released_at - time)}` : "over";
  return [
    actionBadge("silence"),
    target(control, control.namespace),
    byWhom(control),
    h("span.muted", state),
    h(
      "dl.facts",
      fact(
        "Matches",
        h(".line", target(control, control.namespace), held && releaseButton(status, id, "this silence")),
      ),
      control.duration && fact("For", duration(control.duration)),
    ),
  ];
}
