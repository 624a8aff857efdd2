// The breaker of each dependency that has failed lately.

import { h } from "../dom.js";
import { age, lookup, number, stopwatch } from "../format.js";
import { dependencyButton, orderButton, releaseButton } from "../orders.js";
import { badge, breakerState, empty, heading, notice, prose } from "../parts.js";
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
      dependencyButton(status),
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
  const { namespace, dependency, off_until, released_by } = breaker;
  const state = breakerState(breaker, status);
  const [tone] = STATES.get(state) ?? [state === "off" ? "amber" : "grey"];
  const button = (name, title, fields) => orderButton(status, name, title, [["", fields]], { small: true });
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
      h("span.muted", state === "off" ? `in ${namespace}` : `for ${age(status.now - breaker.since)}, in ${namespace}`),
    ),
    state === "off"
      ? notice(
          tone,
          "troubled",
          h("b", `Off for ${stopwatch(off_until - status.now)} more.`),
          ` Until then every call passes, however badly ${dependency} fails.`,
        )
      : h("ol.stages", [...STATES].map(stage)),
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
      button("throttle_dependency", dependency, { namespace, dependency }),
      breaker.command_id && releaseButton(status, breaker.command_id),
      state === "off" &&
        released_by &&
        button("rearm", `the breaker of ${dependency}`, { namespace, command_id: released_by }),
    ),
  );
}
