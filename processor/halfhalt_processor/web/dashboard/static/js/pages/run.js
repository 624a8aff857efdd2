// One run, within its tree. Any id leads here: an execution's, or a correlation, session or trace id.

import { get, sourceOf } from "../api.js";
import { h } from "../dom.js";
import { actionBadge, commandFacts, detectorBadge, findingFacts, target, troubleTone } from "../findings.js";
import { age, compact, count, money, number, shortId, stopwatch, words } from "../format.js";
import { icon } from "../icons.js";
import { isPaused, runButton } from "../orders.js";
import { ago, code, empty, heading, isOpen, notice, prose, stateBadge, stateOf } from "../parts.js";
import { changed, link, runLink } from "../route.js";
import { activity } from "../run/activity.js";
import { chart } from "../run/chart.js";

const MOST_TREES = 200;
const MOST_NOTES = 30;

const laneOf = (data, id) => data?.timeline?.executions.find((lane) => lane.execution_id === id);

function keeps(data, { id, query }) {
  const sameNamespace = [undefined, data?.timeline?.namespace].includes(query.in);
  return Boolean(data?.timeline && sameNamespace && (id === data.id || (query.in && laneOf(data, id))));
}

export default {
  title: (data) => (data?.timeline ? (laneOf(data, data.id) ?? data.timeline.executions[0]).agent : "Run"),

  /** Another execution of the same tree is shown at once, from the data at hand. */
  keeps,

  async load(route, before) {
    const { id, query } = route;
    const known = keeps(before, route) && laneOf(before, id);
    const { trees } = known ? before : id ? await get("trees", { id, namespace: query.in ?? query.namespace }) : { trees: [] };
    // A session's first run has its own page, even if its id is the session's too.
    const own = trees.length === 1 ? trees : trees.filter((tree) => tree.root_execution_id === id);
    if (own.length !== 1) return { id, trees };
    const [{ namespace, root_execution_id: root }] = own;
    const focus = id !== root && id;
    return {
      id,
      trees: own,
      timeline: await get("timeline", { namespace, root, focus, folded: query.repeats && "false" }),
    };
  },

  view(data, route, status, list) {
    const { timeline } = data;
    const back = h("a", { href: list, "data-back": true }, "← Back");
    if (!timeline) return [h("nav.crumbs", back), choose(data, route)];
    const lanes = timeline.executions.map((lane) => laneFrom(lane, timeline.namespace));
    const lane = lanes.find((one) => one.execution_id === route.id) ?? lanes[0];
    const parents = ancestors(lanes, lane).map((one) => [
      h("span", "/"),
      h("a.cut", { href: runLink(one.namespace, one.execution_id) }, one.agent),
    ]);
    return [
      h("nav.crumbs", { "aria-label": "Parents" }, back, parents),
      header(lane, timeline, status),
      !timeline.watched &&
        isOpen(lane) &&
        notice("amber", "troubled", "No processor watches this run, so it may have ended."),
      chart(timeline, lanes, lane, route.query),
      h(
        ".columns",
        h(
          "section.notes",
          h("h2.unseen", "Findings and commands"),
          notes(subtree(lanes, lane), lane, timeline, status),
        ),
        h(
          "section.card",
          h(
            "header",
            h("h2", "Activity"),
            h(
              "a.button.small",
              { href: changed({ repeats: route.query.repeats ? null : "unfolded" }) },
              route.query.repeats ? "Fold repeats" : "Unfold repeats",
            ),
            h("button.small", { onclick: () => download(timeline) }, icon("download"), "JSON"),
          ),
          activity(lane, timeline),
        ),
      ),
    ];
  },
};

function laneFrom({ rows = [], depth = 0, ...lane }, namespace) {
  const waiting = rows.findLast((row) => row.kind === "wait" && row.outcome === "open")?.name;
  // A breaker replaces its throttle every few seconds. One row stands for the outage, and has the latest.
  const outages = Map.groupBy(rows, (row) => row.command?.command.finding_id ?? row).values();
  return {
    ...lane,
    depth,
    namespace,
    waiting,
    rows: [...outages].map((all) => ({ ...all.at(-1), start: all[0].start })),
  };
}

function ancestors(lanes, lane) {
  const parent =
    lane.depth && lanes.find((one) => one.execution_id === lane.parent_execution_id && one.depth < lane.depth);
  return parent ? [...ancestors(lanes, parent), parent] : [];
}

const subtree = (lanes, top) =>
  top === lanes[0] ? lanes : lanes.filter((lane) => lane === top || ancestors(lanes, lane).includes(top));

function header(lane, { now }, status) {
  const { namespace, agent } = lane;
  const actions = isOpen(lane)
    ? ["nudge", isPaused(status, lane) ? "resume" : "pause", "throttle", "silence", "cancel"]
    : ["silence"];
  const figure = (name, value) => value && h("div", h("dt", name), h("dd", value));
  const related = (id) => id && h("a.mono", { href: runLink(namespace, id), title: id }, shortId(id));
  const labels = Object.entries(lane.labels ?? {}).map(([name, value]) => `${name}=${value}`);
  return [
    h(
      "header.heading",
      h(
        "div",
        h(
          ".line",
          h(
            "h1",
            h(
              "a",
              { href: link("runs", { agent, namespace }), title: "Every run of this agent" },
              agent || "(no name)",
            ),
          ),
          stateBadge(stateOf(lane)),
          h("span.id.whole", lane.execution_id),
        ),
        lane.prompt && h("p.muted.message", lane.prompt),
      ),
      h(
        ".actions.run-actions",
        actions.map((action) => runButton(status, action, lane)),
      ),
    ),
    h(
      "dl.figures.summary",
      figure("Started", ago(lane.started_at, now)),
      figure("Took", lane.ended_at && age(lane.ended_at - lane.started_at)),
      figure("Steps", number(lane.steps)),
      figure("Calls", number(lane.calls)),
      figure("Tokens", lane.tokens && compact(lane.tokens)),
      figure("Cost", money(lane.cost)),
      figure("Namespace", namespace),
      figure("Correlation", lane.correlation_id !== lane.execution_id && related(lane.correlation_id)),
      figure("Session", related(lane.session_id)),
      figure(
        "Labels",
        labels.length &&
          h(
            "span.chips",
            labels.map((label) => h("a", { href: link("runs", { q: label }) }, code(label))),
          ),
      ),
    ),
  ];
}

/** Of the run and its descendants, newest first. */
function notes(lanes, selected, timeline, status) {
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
          : [actionBadge(one.command.action), h("h3", target(one.command.target ?? {}, one.namespace))],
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
        { href: link("audit", { q: timeline.root_execution_id, since: "30d" }) },
        `The audit trail has ${number(more)} earlier ones.`,
      ),
  ];
}

function choose({ id, trees }, { query }) {
  if (!trees.length) {
    const elsewhere =
      (query.namespace || query.in) && h("a.button", { href: changed({ namespace: null, in: null }) }, "Look in every namespace");
    return h(
      "section.card",
      empty(
        "lost",
        "No run has this id",
        h(
          "p",
          code(id),
          " is no execution, correlation, session or trace id that is on record. Its run may have passed the retention, or not have begun.",
        ),
        elsewhere,
      ),
    );
  }
  const item = ({ namespace, root_execution_id: root }) =>
    h(
      "li",
      { "data-row": true, tabindex: "-1" },
      h("a.mono", { href: runLink(namespace, root) }, root),
      h("span.muted", namespace),
    );
  return [
    heading(`${count(trees.length, "tree")} share this id`, [
      code(id),
      " ",
      h("a", { href: link("runs", { q: id, since: "7d" }) }, "See them in the table"),
    ]),
    h("ol.card.trees", trees.slice(-MOST_TREES).reverse().map(item)),
  ];
}

function download(timeline) {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob([sourceOf(timeline)], { type: "application/json" }));
  anchor.download = `halfhalt-${timeline.root_execution_id.replace(/[^\w-]/g, "_")}.json`;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}
