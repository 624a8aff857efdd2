// The audit trail: what was found, what was sent, and what came of it.

import { get } from "../api.js";
import { h } from "../dom.js";
import {
  actionBadge,
  aimOf,
  answerBadge,
  byWhom,
  commandFacts,
  detectorBadge,
  endedFact,
  endedVerb,
  endingBadge,
  fact,
  findingFacts,
  inForce,
  outcomeBadge,
  target,
} from "../findings.js";
import { duration, moment, number } from "../format.js";
import { releaseButton } from "../orders.js";
import {
  ago,
  cutNote,
  empty,
  FOR_EVER,
  heading,
  idText,
  PAGE_SIZE,
  pager,
  periodMenu,
  prose,
  search,
  tabs,
} from "../parts.js";
import { changed, chosenNamespace, link, runLink } from "../route.js";

const KINDS = [
  ["", "All"],
  ["finding", "Findings"],
  ["command", "Operators' commands"],
  ["silence", "Silences"],
];

/** A search goes over all that is on record, unless a period is chosen. */
const periodOf = ({ since, q }) => since ?? (q?.trim() ? FOR_EVER : "24h");

export default {
  title: () => "Audit trail",

  load: ({ query: { q, kind, namespace, offset }, query }) =>
    get("audit", { q, kind, namespace, since: periodOf(query), offset, limit: PAGE_SIZE }),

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
        search(query.q, "Run, agent, dependency or person"),
        periodMenu(periodOf(query)),
      ),
      data.entries.length ? data.entries.map((entry) => row(entry, data, status)) : !data.read_until && nothing(query),
      data.read_until &&
        h("p.footnote", { role: "status" }, `Still reading the trail, which has come to ${moment(data.read_until)}…`),
      pager(query, data.entries.length, data.total),
    ),
    cutNote(data.complete_since, "entries", "A search finds them."),
  ],
};

function row(entry, { now, namespaces }, status) {
  const [what, who, text, result, facts] = (entry.finding ? found : entry.command ? sent : silenced)(
    entry,
    status,
    namespaces.length > 1 && !chosenNamespace(),
  );
  return h(
    "details.entry",
    { key: `${entry.kind} ${entry.id}`, "data-row": true, tabindex: "-1" },
    h(
      "summary",
      h("span.muted.when", ago(entry.time, now)),
      h("span.kind", what),
      h("span.who", who),
      h("span.message", text),
      h("span.line.result", result),
    ),
    h(
      ".body",
      facts,
      h(
        "dl.facts",
        fact("Time", moment(entry.time)),
        fact("Namespace", entry.namespace ?? "All"),
        fact("Id", h("span.mono", entry.id)),
      ),
      entry.left_out &&
        h("p.muted", `${number(entry.left_out)} earlier ${entry.finding ? "commands" : "receipts"} are left out.`),
    ),
  );
}

function nothing(query) {
  const all = periodOf(query) === FOR_EVER;
  return empty(
    "search",
    all ? "Nothing is on record" : "Nothing in this period",
    (query.q || query.kind) && h("p", "Try fewer words, or another kind."),
    !all && h("a.button", { href: changed({ since: FOR_EVER }) }, "Look at all that is on record"),
  );
}

function found({ namespace, finding: found }, status, mixed) {
  const { finding } = found;
  const last = found.commands.at(-1);
  const id = finding.execution_id;
  const result = found.answer ? answerBadge() : found.ending ? endingBadge(found.ending) : last && outcomeBadge(last);
  return [
    detectorBadge(finding),
    [
      id
        ? h("a.name.cut", { href: runLink(namespace, id) }, finding.agent || "(no name)")
        : h("a.name.cut", { href: link("breakers") }, finding.dependency),
      h(
        "span.id.place",
        (mixed || namespace !== "default") && h("span.cut", id ? `${namespace} /` : namespace),
        id && idText(id),
      ),
    ],
    prose(finding.message),
    last
      ? [actionBadge(last.command.action), result]
      : h("span.muted", found.silenced_by ? "silenced" : "reported"),
    findingFacts(found, status),
  ];
}

function sent({ command: one, agent }, status) {
  const { command, ended_by } = one;
  const result = [outcomeBadge(one), ended_by && ended(ended_by, endedVerb(one))];
  const action = actionBadge(one.breaker === "armed" ? "re-arm" : command.action);
  return [action, aimOf(one, agent), byWhom(command), result, commandFacts(one, status)];
}

const ended = ({ issuer }, verb = "released") => h("span.muted.cut", `${verb} by ${issuer}`);

function silenced({ id, silence: { control }, agent, released_at, released_by, time }, status) {
  const held = inForce(status, id);
  const matches = target(control, control.namespace, agent);
  return [
    actionBadge("silence"),
    matches,
    byWhom(control),
    released_by ? ended(released_by) : h("span.muted", held ? "in force" : "over"),
    h(
      "dl.facts",
      fact("Matches", h(".line", matches, held && releaseButton(status, id, "this silence"))),
      control.duration && fact("For", duration(control.duration)),
      released_by && endedFact(released_by, released_at - time),
    ),
  ];
}
