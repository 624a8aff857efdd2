// The breaker of each dependency that has failed lately.

import { h } from "../dom.js";
import { age, lookup, number } from "../format.js";
import { releaseButton } from "../orders.js";
import { badge, empty, heading, prose } from "../parts.js";
import { link } from "../route.js";

const STATES = lookup({
  open: ["red", "all wait"],
  probing: ["amber", "one may try"],
  releasing: ["blue", "more pass"],
  closed: ["green", "calls pass"],
});

export default {
  title: () => "Breakers",

  view: (_data, _route, status) => [
    heading(
      "Breakers",
      "When a dependency fails for many agents, they all wait together, and come back little by little.",
    ),
    status.breakers.length
      ? h(
          ".grid",
          status.breakers.map((breaker) => card(breaker, status)),
        )
      : h(
          "section.card",
          empty("ok", "No dependency is failing", h("p", "One appears here as soon as calls to it begin to fail.")),
        ),
  ],
};

function card(breaker, status) {
  const { namespace, dependency, state } = breaker;
  const [tone] = STATES.get(state) ?? ["grey"];
  const stage = ([name, [, meaning]]) =>
    h("li", { class: name === state && tone, "aria-current": name === state && "step" }, h("b", name), meaning);
  const figure = (name, value) => h("div", h("dt", name), h("dd", number(value)));
  return h(
    "article.card.breaker",
    { key: `${namespace} ${dependency}`, "data-row": true, tabindex: "-1" },
    h(
      "header.line",
      h("h2.cut", dependency),
      badge(`dotted ${tone}`, state),
      h("span.muted", `for ${age(status.now - breaker.since)}, in ${namespace}`),
    ),
    h("ol.stages", [...STATES].map(stage)),
    breaker.reason && h("p", prose(breaker.reason)),
    h(
      "footer",
      h(
        "dl.figures",
        figure("Failures", breaker.failures),
        figure("Successes", breaker.successes),
        figure("Runs affected", breaker.executions),
      ),
      h("a.button.small", { href: link("audit", { q: dependency, namespace }) }, "History"),
      breaker.command_id && releaseButton(status, breaker.command_id, `the breaker of ${dependency}`),
    ),
  );
}
