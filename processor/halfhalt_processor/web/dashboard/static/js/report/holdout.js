// An agent's guarded runs beside its control group. A difference is shown only with its interval.

import { h } from "../dom.js";
import { lookup, number } from "../format.js";
import { badge, table } from "../parts.js";
import { dollars } from "./figures.js";

const COLUMNS = ["Measure", ["Guarded", "figure"], ["Control", "figure"], ["Difference", "figure"], "", "Verdict"];
const NO_EFFECT = lookup({ too_few: "too few to tell", not_measured: "not measured", unclear: "no clear difference" });

const signed = (value, sign, text) => `${value < 0 ? "-" : sign}${text}`;
const percent = (share, sign = "") => signed(share, sign, `${Math.abs(100 * share).toFixed(1)}%`);
const tenths = (value, sign = "") => signed(value, sign, Math.abs(value).toFixed(1));

/** Zero is in the middle. */
function whisker(difference, [low, high], tone) {
  const place = (value) => 0.5 + value / (2.2 * Math.max(Math.abs(low), Math.abs(high)) || 1);
  const style = `--low: ${place(low)}; --high: ${place(high)}; --at: ${place(difference)}`;
  return h("span.whisker", { class: tone, style, "aria-hidden": "true" }, h("span"));
}

function row(title, { guarded, control, difference, interval, verdict }, show, better) {
  const tone = NO_EFFECT.has(verdict) ? "grey" : verdict === better ? "green" : "red";
  return {
    cells: [
      title,
      ...[guarded, control].map((mean) => mean != null && show(mean)),
      interval && [show(difference, "+"), h("span.muted", ` (${interval.map((end) => show(end, "+")).join(" to ")})`)],
      interval && whisker(difference, interval, tone),
      badge(tone, NO_EFFECT.get(verdict) ?? `${verdict} when guarded`),
    ],
  };
}

export function holdout(name, { guarded_runs, control_runs, control_runs_needed, completion, steps, cost }) {
  const needs = `To compare steps and cost takes 30 guarded runs and about ${number(control_runs_needed)} control runs.`;
  return h(
    "section.card",
    h("header", h("h2", "Holdout: ", name), h("span.muted", "Guarded less control, with 95% intervals")),
    table("holdout", COLUMNS, [
      { cells: ["Runs that are over", number(guarded_runs), number(control_runs), "", "", ""] },
      row("Completed", completion, percent, "higher"),
      row("Steps a run", steps, tenths, "lower"),
      row("Cost a run", cost, dollars, "lower"),
    ]),
    steps.verdict === "too_few" && h("p.footnote", needs),
  );
}
