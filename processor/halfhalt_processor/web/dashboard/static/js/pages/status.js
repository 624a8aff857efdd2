// The health of halfhalt itself: processors, their partitions, and the processes that agents run in.

import { blindSpots } from "../blind_spots.js";
import { h } from "../dom.js";
import { count, duration, number, shortId } from "../format.js";
import { ago, badge, empty, heading, PAGE_SIZE, pager, table } from "../parts.js";

const PROCESSORS = [["State", "state"], "Processor", "Partitions", ["Lag", "figure"]];
const EMITTERS = [
  "Host",
  "Emitter",
  "Namespace",
  ["CPU", "figure"],
  ["Memory", "figure"],
  ["Dropped", "figure"],
  ["Heard", "figure"],
];

export default {
  title: () => "Status",

  view(_data, { query }, status) {
    const unowned = status.partitions.filter((partition) => !partition.owner);
    const processors = status.processors.map(({ name, alive, trouble }) => {
      const own = status.partitions.filter((partition) => partition.owner === name);
      const lag = own.length && duration(Math.max(...own.map((partition) => partition.lag)));
      return {
        key: name,
        cells: [
          badge(`dotted ${alive && !trouble ? "green" : "red"}`, !alive ? "gone" : trouble ? "failing" : "alive"),
          h("span.mono", name),
          chips(own),
          lag,
        ],
      };
    });
    if (unowned.length) processors.push({ cells: [badge("dotted red", "unowned"), "Nobody", chips(unowned), ""] });
    const shown = status.emitters.slice(Number(query.offset) || 0).slice(0, PAGE_SIZE);
    const dropped = status.emitters.reduce((sum, emitter) => sum + emitter.dropped, 0);
    return [
      heading("Status", "Who reads the log, and who writes to it."),
      blindSpots(status),
      h("section.card", h("header", h("h2", "Processors")), table("processors", PROCESSORS, processors)),
      h(
        "section.card",
        h(
          "header",
          h("h2", "Emitters"),
          h(
            "span.muted",
            `${number(status.emitters.length)} heard in the last minute, ${count(dropped, "event")} dropped`,
          ),
        ),
        shown.length
          ? table(
              "emitters",
              EMITTERS,
              shown.map((emitter) => row(emitter, status.now)),
            )
          : empty("running", "No emitter has been heard", h("p", "A process sends heartbeats while it has open runs.")),
        pager(query, shown.length, status.emitters.length),
      ),
    ];
  },
};

const chips = (partitions) =>
  h(
    "span.chips",
    partitions.map(({ name, lag, owner }) =>
      h("code", { class: !owner ? "red" : lag > 10 && "amber", title: `Lag ${duration(lag)}` }, name),
    ),
  );

function row({ namespace, emitter, host, pid, cpu, memory, dropped, seen_at }, now) {
  return {
    key: `${namespace} ${emitter}`,
    cells: [
      [h("b", host), h("span.muted", ` pid ${pid}`)],
      h("span.mono", shortId(emitter)),
      namespace,
      `${Math.round(100 * cpu)}%`,
      `${number(Math.round(memory / 2 ** 20))} MiB`,
      dropped ? badge("red", number(dropped)) : "0",
      ago(seen_at, now),
    ],
  };
}
