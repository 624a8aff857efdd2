// A card for each finding and command.

import { h } from "../dom.js";
import { actionBadge, aimOf, commandFacts, detectorBadge, findingFacts, troubleTone } from "../findings.js";
import { number, stopwatch, words } from "../format.js";
import { ago, empty, prose } from "../parts.js";
import { link, runLink } from "../route.js";

const MOST_NOTES = 30;

/** Of the run and its descendants, newest first. */
export function notes(lanes, selected, timeline, status) {
  const all = lanes.flatMap((lane) =>
    lane.rows
      .filter((row) => row.finding || row.command)
      .map((row) => ({ lane, row, id: row.finding?.finding.id ?? row.command.command.id })),
  );
  // An operator's command stands in the lane of each execution that it reached.
  const unique = [...Map.groupBy(all, (note) => note.id).values()]
    .map(([first]) => first)
    .sort((a, b) => b.row.start - a.row.start);
  if (!unique.length)
    return h(".card", empty("ok", "Nothing was found", h("p", "No detector has a finding, and no command was sent.")));
  const card = ({ lane, row: { finding: found, command: one, start }, id }) =>
    h(
      "article.card.note",
      {
        key: id,
        id: `note-${id}`,
        class: found ? troubleTone(found.finding) : "violet",
        "data-row": true,
        tabindex: "-1",
      },
      h(
        "header.line",
        found
          ? [detectorBadge(found.finding), h("h3", words(found.finding.kind))]
          : [actionBadge(one.command.action), h("h3", aimOf(one))],
        lane !== selected && h("a.cut", { href: runLink(lane.namespace, lane.execution_id) }, lane.agent),
        h("span.muted.when", `at ${stopwatch(start - timeline.started_at)} · `, ago(start, timeline.now)),
      ),
      (found || one.command.reason) && h("p", prose(found ? found.finding.message : one.command.reason)),
      found ? findingFacts(found, status) : commandFacts(one, status),
    );
  const more = unique.length - MOST_NOTES;
  return [
    unique.slice(0, MOST_NOTES).map(card),
    more > 0 &&
      h(
        "a.footnote",
        { href: link("audit", { q: timeline.root_execution_id }) },
        `The audit trail has ${number(more)} earlier ones.`,
      ),
  ];
}
