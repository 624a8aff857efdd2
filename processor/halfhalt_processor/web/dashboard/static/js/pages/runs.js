// The live table.

import { get } from "../api.js";
import { h } from "../dom.js";
import { actionBadge, detectorBadge } from "../findings.js";
import { age, capital, compact, count, money, moment, number, shortId } from "../format.js";
import { icon } from "../icons.js";
import { isPaused, runButton } from "../orders.js";
import {
  ago,
  code,
  cutNote,
  empty,
  isOpen,
  PAGE_SIZE,
  pager,
  periodMenu,
  prose,
  search,
  stateBadge,
  stateOf,
  table,
  tabs,
  toneOf,
} from "../parts.js";
import { changed, chosenNamespace, link, runLink } from "../route.js";

const STATUSES = ["running", "lost", "unknown", "completed", "cancelled", "error"];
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
const WAITS = new Map([
  ["person", "a person"],
  ["pause", "someone to resume it"],
  ["throttle", "its turn at the gate"],
]);
const EXAMPLE = `import halfhalt

halfhalt.connect()  # or give the address of your NATS

with halfhalt.execution("my-agent") as run:
    run.call("greet", lambda name: f"Hello, {name}", {"name": "world"})`;

export default {
  title: (data) => (data?.counts.troubled ? `${number(data.counts.troubled)} troubled` : "Runs"),

  load: ({ query: { q, status, namespace, agent, since, offset } }) =>
    get("runs", { q, status, namespace, agent, since, offset, limit: PAGE_SIZE }),

  view(data, { query }, status) {
    const { counts, namespaces, runs } = data;
    const filtered = query.q || query.status || query.agent || query.offset;
    if (!namespaces.length && !filtered) return welcome(query);
    const all = Object.entries(counts).reduce((sum, [name, total]) => sum + (name === "troubled" ? 0 : total), 0);
    const choices = ["troubled", ...STATUSES].filter(
      (name) => counts[name] || ["troubled", "running", query.status].includes(name),
    );
    return [
      h("h1.unseen", "Runs"),
      tiles(counts, status),
      h(
        "section.card",
        h(
          ".toolbar",
          tabs("status", query.status, [
            ["", "All", all],
            ...choices.map((name) => [name, capital(name), counts[name] ?? 0]),
          ]),
          query.agent &&
            h(
              "a.button",
              { href: changed({ agent: null }), title: "Show every agent" },
              h("span.cut", `Agent ${query.agent}`),
              icon("cancel"),
            ),
          search(query.q, "Filter by agent, id, label or finding"),
          periodMenu(query.since ?? "1h"),
        ),
        runs.length
          ? table(
              "runs",
              COLUMNS,
              runs.map((run) => row(run, data, status)),
            )
          : nothing(query),
        pager(query, runs.length, data.total),
      ),
      cutNote(data.complete_since, "runs that ended", "halfhalt ps"),
    ];
  },
};

function tiles(counts, status) {
  const tile = (name, title, total, tone, href, note) =>
    h(
      "a.card.tile",
      { href, class: total ? tone : "grey" },
      h("span.title", icon(name), title),
      h("b", number(total)),
      h("span.muted.cut", note),
    );
  const open = status.breakers.filter((breaker) => breaker.state !== "closed");
  const held = status.commands
    .filter(({ command }) => command.action !== "cancel")
    .map(({ command }) => command.action);
  const kinds = Map.groupBy([...held, ...status.silences.map(() => "silence")], (action) => action);
  const processes = `${number(status.emitters.length)} ${status.emitters.length === 1 ? "process" : "processes"}`;
  return h(
    ".tiles",
    tile(
      "troubled",
      "Troubled",
      counts.troubled,
      "amber",
      changed({ status: "troubled" }),
      counts.lost ? `${number(counts.lost)} of them lost` : counts.troubled ? "not yet recovered" : "all is well",
    ),
    tile("running", "Running", counts.running, "blue", changed({ status: "running" }), `${processes} in the fleet`),
    tile(
      "breaker",
      "Breakers open",
      open.length,
      "red",
      link("breakers"),
      open.map((breaker) => breaker.dependency).join(", ") || "calls pass freely",
    ),
    tile(
      "throttle",
      "In force",
      held.length + status.silences.length,
      "violet",
      link("commands"),
      [...kinds].map(([action, all]) => count(all.length, action)).join(", ") || "nobody is held",
    ),
  );
}

function row(run, { now, namespaces }, status) {
  const [state, href] = [stateOf(run), runLink(run.namespace, run.execution_id)];
  const onclick = ({ target }) => {
    if (!target.closest("a, button") && getSelection().isCollapsed) location.hash = href;
  };
  const actions = isOpen(run) ? [isPaused(status, run) ? "resume" : "pause", "throttle", "silence", "cancel"] : [];
  const where = [namespaces.length > 1 && !chosenNamespace() && `${run.namespace} / `, shortId(run.execution_id)];
  return {
    key: `${run.namespace} ${run.execution_id}`,
    class: isOpen(run) ? run.troubled && `marked ${toneOf(state)}` : "ended",
    onclick,
    cells: [
      stateBadge(state),
      [
        h("a.name.cut", { href, title: run.agent }, run.agent || "(no name)"),
        h(
          "span.id.cut",
          { title: run.execution_id },
          where,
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
  if (finding && (run.troubled || !isOpen(run))) {
    return h(
      ".trouble",
      h("span.line", detectorBadge(finding), action),
      h("span.message", { title: finding.message }, prose(finding.message)),
      h("span.muted.when", ago(finding.time, now)),
    );
  }
  let doing = run.doing ? ["Calling ", code(run.doing)] : "Working";
  if (run.waiting) doing = `Waiting for ${WAITS.get(run.waiting) ?? run.waiting}`;
  if (run.status === "unknown") doing = `No processor watches it; last seen ${age(now - run.seen_at)} ago`;
  if (!isOpen(run)) doing = `Ended ${age(now - run.seen_at)} ago`;
  return h("span.muted.cut", doing, finding && ` · after ${count(run.findings ?? 1, "finding")}`);
}

function nothing(query) {
  const calm = query.status === "troubled" && !query.q && !query.offset;
  const all = h("a.button", { href: link("runs", { since: query.since }) }, "Show all runs");
  return calm
    ? empty("ok", "No run is in trouble", all)
    : empty(
        "search",
        "No run matches",
        h("p", "Try fewer words, or a longer period."),
        query.q && h("a", { href: link("run", {}, query.q.trim()) }, "Look it up as an id, of any age"),
        all,
      );
}

function welcome(query) {
  return h(
    "section.card",
    h("h1.unseen", "Runs"),
    empty(
      "running",
      "No runs yet",
      h("p", "Each agent appears here as soon as it starts. Run this to see one:"),
      h("pre", EXAMPLE),
      h("p", "For a whole fleet to look at, run ", code("halfhalt demo --dashboard"), "."),
      query.since !== "7d" &&
        h("a", { href: link("runs", { since: "7d" }) }, "Look for runs that ended in the last 7 days"),
    ),
  );
}
