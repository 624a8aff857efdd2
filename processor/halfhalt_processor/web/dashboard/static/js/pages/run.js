// One run, within its tree. Any id leads here: an execution's, or a correlation, session or trace id.

import { get } from "../api.js";
import { blindNotice } from "../blind_spots.js";
import { h } from "../dom.js";
import { byWhom, target } from "../findings.js";
import { age, compact, count, money, number, shortId, words } from "../format.js";
import { ordersFor, releaseButton, runButton } from "../orders.js";
import { ago, code, empty, heading, isOpen, notice, PAGE_SIZE, pager, stateBadge, stateOf } from "../parts.js";
import { changed, link, runLink } from "../route.js";
import { activity, pagingOf } from "../run/activity.js";
import { chart, zoomOf } from "../run/chart.js";
import { notes } from "../run/notes.js";
import { runTable } from "../run_table.js";

const laneOf = (data, id) => data?.timeline?.executions.find((lane) => lane.execution_id === id);

function keeps(data, { id, query }) {
  if (!data?.timeline) return Boolean(data?.runs && id === data.id && !query.in);
  return query.in ? query.in === data.timeline.namespace && Boolean(laneOf(data, id)) : id === data.id && !data.exact;
}

export default {
  title: (data) => (data?.timeline ? (laneOf(data, data.id) ?? data.timeline.executions[0]).agent : "Run"),

  /** Another execution of the same tree is shown at once, from the data at hand. */
  keeps,

  async load(route, before) {
    const { id, query } = route;
    const known = keeps(before, route) && laneOf(before, id);
    const where = { id, namespace: query.in ?? query.namespace };
    const { trees } = known ? before : id ? await get("trees", { ...where, exact: Boolean(query.in) }) : { trees: [] };
    if (!trees.length) return { id };
    if (trees.length > 1) return { id, runs: await get("runs", { ...where, offset: query.offset, limit: PAGE_SIZE }) };
    const [{ namespace, root_execution_id: root }] = trees;
    const asked = { namespace, root, focus: id !== root && id, folded: query.repeats && "false" };
    const zoom = zoomOf(query);
    const origin = zoom && ((known && before.timeline) || (await get("timeline", asked))).started_at;
    const window = zoom && { start: origin + zoom[0], end: origin + zoom[1] };
    return {
      id,
      trees,
      exact: Boolean(query.in),
      timeline: await get("timeline", { ...asked, ...window, ...pagingOf(query) }),
    };
  },

  view(data, route, status, list) {
    const { timeline } = data;
    const back = h("a", { href: list, "data-back": true }, "← Back");
    if (!timeline) return [h("nav.crumbs", back), data.runs ? choose(data, route, status) : unknown(data, route)];
    const lanes = timeline.executions.map((lane) => laneFrom(lane, timeline.namespace));
    const lane = lanes.find((one) => one.execution_id === route.id) ?? lanes[0];
    const parents = ancestors(lanes, lane).map((one) => [
      h("span", "/"),
      h("a.cut", { href: runLink(one.namespace, one.execution_id) }, one.agent),
    ]);
    return [
      h("nav.crumbs", { "aria-label": "Parents" }, back, parents),
      header(lane, subtree(lanes, lane), timeline, status),
      warnings(lane, timeline, status),
      chart(timeline, lanes, lane, route.query),
      h(
        ".columns",
        h(
          "section.notes",
          h("h2.unseen", "Findings and commands"),
          notes(subtree(lanes, lane), lane, timeline, status),
        ),
        activity(lane, timeline, data.id === route.id && timeline.page, route.query),
      ),
    ];
  },
};

function laneFrom({ rows = [], depth = 0, ...lane }, namespace) {
  // A breaker replaces its throttle every few seconds. One row stands for the outage, and has the latest.
  const outages = Map.groupBy(rows, (row) => row.command?.command.finding_id ?? row).values();
  return {
    ...lane,
    depth,
    namespace,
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

function header(lane, family, { now, cost, executions, root_execution_id }, status) {
  const { namespace, agent } = lane;
  const figure = (name, value) => value && h("div", h("dt", name), h("dd", value));
  const related = (id) => id && h("a.mono", { href: link("run", {}, id), title: id }, shortId(id));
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
        ordersFor(status, lane, family).map((action) => runButton(status, action, { ...lane, root_execution_id })),
      ),
    ),
    h(
      "dl.figures.summary",
      figure("Started", ago(lane.started_at, now)),
      figure("Took", lane.ended_at && age(lane.ended_at - lane.started_at)),
      figure("Steps", number(lane.steps)),
      figure("Calls", number(lane.calls)),
      figure(
        "Failed",
        lane.failures && h("a", { href: changed({ show: "failed", from: null, to: null }) }, number(lane.failures)),
      ),
      figure("Tokens", lane.tokens && compact(lane.tokens)),
      figure("Cost", money(lane.cost)),
      figure("Whole tree", executions.length > 1 && money(cost)),
      figure("Wrapped up by", lane.wrapped_up && words(lane.wrapped_up)),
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
      figure("History", h("a", { href: link("audit", { q: lane.execution_id }) }, "Audit trail")),
    ),
  ];
}

function warnings(lane, { watched, group, now }, status) {
  const inside = lane.rows.findLast((row) => row.kind === "call" && row.outcome === "open");
  const silenced = ({ id, control, expires_at }) =>
    notice(
      "violet",
      "silence",
      h(
        ".line",
        h(
          "span",
          h("b", `Silenced for ${age(expires_at - now)} more: `),
          target(control, control.namespace),
          ". Findings cause no command and no alert. By ",
          byWhom(control),
        ),
        releaseButton(status, id, "this silence"),
      ),
    );
  return [
    !watched && isOpen(lane) && notice("amber", "troubled", "No processor watches this run, so it may have ended."),
    stateOf(lane) === "cancelling" &&
      notice(
        "red",
        "cancel",
        h("b", "It was cancelled, and has not stopped yet."),
        inside && [" It has been in ", code(inside.name), ` for ${age(now - inside.start)}.`],
        " Code that cannot be interrupted stops when it next begins a step or call.",
      ),
    (lane.silences ?? []).map(silenced),
    (lane.blind_spots ?? []).map(blindNotice),
    group === "control" &&
      notice(
        "grey",
        "other",
        h("b", "This run is in the holdout."),
        " It is only observed: no detector's command is sent.",
      ),
  ];
}

const choose = ({ id, runs }, { query }, status) => [
  heading(`${count(runs.total, "tree")} share this id`, code(id)),
  h("section.card", runTable(runs, status, "trees"), pager(query, runs.runs.length, runs.total)),
];

function unknown({ id }, { query }) {
  const elsewhere = h("a.button", { href: changed({ namespace: null, in: null }) }, "Look in every namespace");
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
      (query.namespace || query.in) && elsewhere,
    ),
  );
}
