// What halfhalt cannot see of an agent, and how to mend that.

import { h } from "./dom.js";
import { count, shortId } from "./format.js";
import { ago, code, notice, PAGE_SIZE, table } from "./parts.js";
import { link, runLink } from "./route.js";

const COLUMNS = ["Agent", "Blind spot", "Fix", "Last seen in"];

/** These texts have whole expressions between their backticks. */
const withCode = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? code(part) : part));

export const blindNotice = ({ message, fix }) =>
  notice("amber", "lost", h("b", "Blind spot. "), message, " ", withCode(fix));

export function blindSpots({ blind_spots: spots, now }) {
  const row = ({ namespace, agent, name, message, fix, execution_id, seen_at }) => ({
    key: JSON.stringify([namespace, agent, name]),
    cells: [
      [
        h("a.name", { href: link("runs", { agent, namespace }) }, agent || "(no name)"),
        namespace !== "default" && h(".muted", namespace),
      ],
      message,
      withCode(fix),
      [h("a.mono", { href: runLink(namespace, execution_id) }, shortId(execution_id)), h(".muted", ago(seen_at, now))],
    ],
  });
  return (
    spots.length &&
    h(
      "section.card",
      { key: "blind-spots" },
      h("header", h("h2", "Blind spots"), h("span.muted", "Each goes when a later run of the agent is free of it")),
      table("blind-spots", COLUMNS, spots.slice(0, PAGE_SIZE).map(row)),
      spots.length > PAGE_SIZE &&
        h("p.footnote", code("halfhalt status"), ` also lists ${count(spots.length - PAGE_SIZE, "other")}.`),
    )
  );
}
