// What is in force, and the way to lift it.

import { h } from "../dom.js";
import { actionBadge, target, terms } from "../findings.js";
import { age, count, moment, number } from "../format.js";
import { dependencyButton, namespaceScopes, orderButton, releaseButton } from "../orders.js";
import { empty, heading, isStop, PAGE_SIZE, pager, prose, table } from "../parts.js";

const COLUMNS = [["Action", "state"], "Target", "Reason", "By", ["Ends in", "figure"], ["Actions", "do"]];

export default {
  title: () => "Commands",

  view(_data, { query }, status) {
    const stops = status.commands.filter(({ command }) => isStop(command.action)).length;
    const all = [
      ...status.silences.map(({ id, control, expires_at }) => ({
        ...control,
        id,
        action: "silence",
        target: control,
        expires_at,
      })),
      ...status.commands.map(({ namespace, command, expires_at }) => ({ ...command, namespace, expires_at })),
    ].filter((one) => !isStop(one.action));
    const shown = all.slice(Number(query.offset) || 0).slice(0, PAGE_SIZE);
    const everything = query.namespace ? "every detector" : "every detector, in every namespace";
    return [
      heading(
        "Commands in force",
        "Blocks, throttles, pauses and silences. Each runs out by itself, or when you release it.",
        dependencyButton(status),
        orderButton(status, "silence_matching", "what matches", namespaceScopes(), { text: "Silence by matcher" }),
        orderButton(status, "silence", everything, namespaceScopes(), { text: "Silence everything" }),
      ),
      h(
        "section.card",
        shown.length
          ? table(
              "held",
              COLUMNS,
              shown.map((one) => row(one, status)),
            )
          : empty("release", "Nobody is held", h("p", "What a detector or an operator puts in force appears here.")),
        pager(query, shown.length, all.length),
      ),
      stops &&
        h("p.footnote", `Besides these, ${count(stops, "earlier stop")} will end any descendant that starts late.`),
      status.left_out &&
        h(
          "p.footnote",
          `${number(status.left_out)} more commands, silences or processes had no room in the summaries.`,
        ),
    ];
  },
};

function row(one, status) {
  return {
    key: one.id,
    cells: [
      actionBadge(one.action),
      [target(one.target ?? {}, one.namespace), h(".muted", terms(one))],
      one.reason && h("span.message", { title: one.reason }, prose(one.reason)),
      h("span.muted", one.issuer ?? "operator"),
      h("time", { title: moment(one.expires_at) }, age(one.expires_at - status.now)),
      releaseButton(status, one.id, `this ${one.action}`),
    ],
  };
}
