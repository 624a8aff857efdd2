// The live table.

import { get } from "../api.js";
import { h } from "../dom.js";
import { capital, count, number, words } from "../format.js";
import { icon } from "../icons.js";
import {
  breakerState,
  code,
  cutNote,
  empty,
  FOR_EVER,
  holdsIn,
  menu,
  PAGE_SIZE,
  pager,
  periodMenu,
  search,
  tabs,
} from "../parts.js";
import { changed, link } from "../route.js";
import { runTable } from "../run_table.js";

const TABS = [
  "troubled",
  "running",
  "paused",
  "throttled",
  "waiting",
  "wrapping_up",
  "cancelling",
  "lost",
  "unknown",
  "completed",
  "wrapped_up",
  "cancelled",
  "error",
];
const ORDERS = [
  ["", "Trouble first"],
  ["cost", "Most costly"],
  ["tokens", "Most tokens"],
  ["steps", "Most steps"],
  ["time", "Longest"],
];
const EXAMPLE = `import halfhalt

halfhalt.connect()  # or give the address of your NATS

with halfhalt.execution("my-agent") as run:
    run.call("greet", lambda name: f"Hello, {name}", {"name": "world"})`;

export default {
  title: (data) => (data?.overall.troubled ? `${number(data.overall.troubled)} troubled` : "Runs"),

  async load({ query: { q, status, namespace, agent, since, sort, offset } }, before) {
    const page = await get("runs", { q, status, namespace, agent, since, sort, offset, limit: PAGE_SIZE });
    // An id from a ticket is found whatever its age. That is costly, and its answer hardly changes.
    const id = !page.total && !status && !agent && q?.trim();
    const asked = id && `${id} ${offset}`;
    const named =
      id && (before?.asked === asked ? before.named : await get("runs", { id, namespace, offset, limit: PAGE_SIZE }));
    return { ...page, asked, named };
  },

  view(data, { query }, status) {
    const { counts, overall, named } = data;
    const all = Object.entries(counts).reduce((sum, [name, total]) => sum + (name === "troubled" ? 0 : total), 0);
    const totals = { ...counts, ...data.states };
    const choices = TABS.filter(
      (name) => totals[name] || ["troubled", "running", "paused", query.status].includes(name),
    );
    const page = named?.total ? named : data;
    return [
      h("h1.unseen", "Runs"),
      tiles(overall, status, query),
      h(
        "section.card",
        h(
          ".toolbar",
          tabs("status", query.status, [
            ["", "All", all],
            ...choices.map((name) => [name, capital(words(name)), totals[name] ?? 0]),
          ]),
          query.agent &&
            h(
              "a.button",
              { href: changed({ agent: null }), title: "Show every agent" },
              h("span.cut", `Agent ${query.agent}`),
              icon("cancel"),
            ),
          h(
            ".together",
            search(query.q, "Id, agent, prompt, tool or label"),
            menu("sort", "Order", query.sort ?? "", ORDERS),
            periodMenu(query.since ?? "1h"),
          ),
        ),
        page === named && h("p.footnote", "No run in this period matches, but these earlier ones have this id."),
        page.runs.length ? runTable(page, status) : nothing(data, query),
        pager(query, page.runs.length, page.total),
      ),
      cutNote(
        data.complete_since,
        "runs that ended",
        "Their ids still find them, and so does ",
        code("halfhalt ps"),
        ".",
      ),
    ];
  },
};

/** They tell of the whole namespace, whatever the table is narrowed to. */
function tiles(counts, status, { since }) {
  const tile = (name, title, total, tone, href, note) =>
    h(
      "a.card.tile",
      { href, class: total ? tone : "grey" },
      h("span.title", icon(name), title),
      h("b", number(total)),
      h("span.muted.cut", note),
    );
  const open = status.breakers.filter((breaker) => breaker.state !== "closed");
  const off = status.breakers.filter((breaker) => breakerState(breaker, status) === "off");
  const unwell = [...open.map(({ dependency }) => dependency), ...off.map(({ dependency }) => `${dependency} is off`)];
  const held = holdsIn(status).map(({ command }) => command.action);
  const kinds = Map.groupBy([...held, ...status.silences.map(() => "silence")], (action) => action);
  const processes = `${number(status.emitters.length)} ${status.emitters.length === 1 ? "process" : "processes"}`;
  return h(
    ".tiles",
    tile(
      "troubled",
      "Troubled",
      counts.troubled,
      "amber",
      link("runs", { status: "troubled", since }),
      troubleNote(counts, status),
    ),
    tile(
      "running",
      "Running",
      counts.running,
      "blue",
      link("runs", { status: "running", since }),
      `${processes} in the fleet`,
    ),
    tile(
      "breaker",
      "Breakers open",
      open.length,
      "red",
      link("breakers"),
      unwell.join(", ") || "calls pass freely",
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

function troubleNote({ troubled, lost, unknown }, { running }) {
  if (troubled) return lost ? `${number(lost)} of them lost` : "not yet recovered";
  if (unknown) return `${count(unknown, "run")} unwatched`;
  return running ? "all is well" : "nothing is watched";
}

function nothing({ namespaces, overall }, query) {
  if (!(namespaces.length || query.q || query.status || query.agent || query.offset)) return welcome(query);
  const all = h("a.button", { href: link("runs", { since: query.since }) }, "Show all runs");
  if (query.status === "troubled" && !(overall.troubled || overall.unknown))
    return empty("ok", "No run is in trouble", all);
  return empty("search", "No run matches", h("p", "Try fewer words, or a longer period."), earlier(query), all);
}

const earlier = ({ since }) =>
  since !== FOR_EVER && h("a", { href: changed({ since: FOR_EVER }) }, "Look among all the runs on record");

const welcome = (query) =>
  empty(
    "running",
    query.since === FOR_EVER ? "No runs yet" : "No runs yet in this period",
    earlier(query),
    h("p", "Each agent appears here as soon as it starts. Run this to see one:"),
    h("pre", EXAMPLE),
    h("p", "For a whole fleet to look at, run ", code("halfhalt demo --dashboard"), "."),
  );
