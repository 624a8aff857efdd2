// What each agent's runs did and cost, what halfhalt did about them, and what the holdout says that was worth.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, moment, number } from "../format.js";
import { code, empty, heading, menu, notice, PAGE_SIZE, pager, table } from "../parts.js";
import { costOf } from "../report/figures.js";
import { holdout } from "../report/holdout.js";
import { plot } from "../report/plot.js";
import { changed, link } from "../route.js";

const PERIODS = [
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
];
const FIGURES = {
  Runs: (counts) => number(counts.runs),
  Steps: (counts) => number(counts.steps),
  Cost: (counts) => costOf(counts),
  "Fruitless steps": (counts) => number(counts.fruitless_steps),
  "Their cost": (counts) => costOf(counts, "fruitless_cost"),
  Nudges: (counts) => number(counts.nudges),
  Recovered: (counts) => number(counts.recoveries),
  Answers: (counts) => number(counts.answers),
  Stops: (counts) => number(counts.stops),
  "False alarms": (counts) => number(counts.false_alarms),
};

export default {
  title: () => "Report",

  load: ({ query: { namespace, since, agent } }) => get("report", { namespace, since, agent }),

  view(report, { query }) {
    const shown = report.agents.slice(Number(query.offset) || 0).slice(0, PAGE_SIZE);
    const compared = shown.filter((one) => one.holdout);
    const named = (one) => nameOf(one) + (report.namespaces.length > 1 && one.namespace ? ` in ${one.namespace}` : "");
    const row = (one) => ({
      key: JSON.stringify([one.namespace, one.agent]),
      cells: [
        // The filter takes patterns, and an agent's name must match only itself.
        h("a.name", { href: one.agent && changed({ agent: one.agent.replace(/[[*?]/g, "[$&]") }) }, named(one)),
        ...Object.values(FIGURES).map((show) => show(one.counts)),
      ],
    });
    const head = heading(
      query.agent ? `Report on ${query.agent}` : "Report",
      `From ${moment(report.since)} until now. A fruitless step is one that brought nothing new.`,
      query.agent && h("a.button", { href: changed({ agent: null }) }, "All agents"),
      menu("since", "Period", query.since ?? "7d", PERIODS),
    );
    if (!report.agents.length)
      return [head, gaps(report), h("section.card", empty("running", "No run was seen in this period"))];
    return [
      head,
      gaps(report),
      h(
        "dl.figures.totals.card",
        Object.entries(FIGURES).map(([name, show]) => h("div", h("dt", name), h("dd", show(report.total)))),
      ),
      plot(report, query),
      h(
        "section.card",
        h("header", h("h2", "By agent")),
        table("by-agent", ["Agent", ...Object.keys(FIGURES).map((name) => [name, "figure"])], shown.map(row)),
        footnote(report),
        pager(query, shown.length, report.agents.length),
      ),
      compared.map((one) => holdout(named(one), one.holdout)),
      !report.agents.some((one) => one.holdout) &&
        notice(
          "grey",
          "lost",
          h("b", "What stepping in is worth has not been measured."),
          " For a control group, put ",
          code('holdout = "5%"'),
          " in the policy.",
        ),
    ];
  },
};

const nameOf = ({ agent }) => (agent === null ? "(others)" : agent || "(no name)");

/** That the ledger is younger than the period is said by the heading. */
const gaps = ({ gaps, since, partitions_missing: missing }) => [
  gaps
    .filter(([, end]) => end > since)
    .map(([begin, end]) => notice("amber", "troubled", `Runs between ${moment(begin)} and ${moment(end)} are missing.`)),
  missing.length && notice("amber", "troubled", `The latest runs of ${count(missing.length, "partition")} are missing.`),
];

function footnote({ total, agents }) {
  const notes = [
    total.uncosted_steps && [
      `The cost lacks ${count(total.uncosted_steps, "step")} with no tokens or no price; see the `,
      h("a", { href: link("status") }, "blind spots"),
      ". ",
    ],
    total.unread_nudges && `${count(total.unread_nudges, "nudge")} reached an agent and not its model. `,
    total.withheld_stops &&
      `${count(total.withheld_stops, "more run")} would have been stopped, but for the mode or the holdout. `,
    agents.some((one) => one.agent === null) &&
      "(others) had no room in the ledger, and may hold some runs of the agents above.",
  ].filter(Boolean);
  return notes.length && h("p.footnote", notes);
}
