// Steps or cost over time, as bars. The fruitless part stands on the axis, where its heights can be compared.

import { h } from "../dom.js";
import { compact, count, duration, joined, moment } from "../format.js";
import { tabs } from "../parts.js";
import { costIsUnknown, costOf, dollars } from "./figures.js";

const LABELS = 5;
const CLOCK = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" }).format;
const DAY_AND_HOUR = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric" }).format;
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }).format;

/** The lowest round number at or above `value` whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((times) => times * unit >= value) * unit;
}

export function plot({ bars, bar_seconds, total }, query) {
  const measure = query.plot === "cost" ? "cost" : "steps";
  const shown = measure === "cost" ? dollars : compact;
  const top = ceiling(Math.max(measure === "cost" ? 0.001 : 2, ...bars.map(({ counts }) => counts[measure])));
  const time = bar_seconds < 3600 ? CLOCK : bar_seconds < 6 * 3600 ? DAY_AND_HOUR : DATE;
  const labelEvery = Math.ceil(bars.length / LABELS);

  function bar({ start, counts }, index) {
    const about = joined(
      moment(start),
      `${count(counts.steps, "step")} (${counts.fruitless_steps} fruitless)`,
      `cost ${costOf(counts)}`,
      counts.stops && count(counts.stops, "stop"),
    );
    // A step is known to be fruitless only after it began, which may be in the bar before.
    const whole = counts[measure];
    const fruitless = Math.min(counts[`fruitless_${measure}`], whole);
    return h(
      "li",
      { key: start, title: about, "aria-label": about, style: `--whole: ${whole / top}; --part: ${fruitless / top}` },
      h("span.all.blue"),
      h("span.part.amber"),
      counts.stops && h("span.stop.red"),
      index % labelEvery === 0 && h("time", time(start * 1000)),
    );
  }

  const key = (kind, text) => h("span.key", { class: kind }, text);
  return h(
    "section.card",
    h(
      "header",
      h("h2", `${measure === "cost" ? "Cost" : "Steps"} in each ${duration(bar_seconds)}`),
      h(".report-legend", key("blue", "all"), key("amber", "fruitless"), key("red circle", "a run was stopped")),
      tabs("plot", query.plot, [
        ["", "Steps"],
        ["cost", "Cost"],
      ]),
    ),
    measure === "cost" && costIsUnknown(total)
      ? h("p.footnote", "No step had tokens and a price, so there is no cost to plot.")
      : h(
          ".report-plot",
          h(
            ".scale",
            [top, top / 2, 0].map((value) => h("span", shown(value))),
          ),
          h("ol", bars.map(bar)),
        ),
  );
}
