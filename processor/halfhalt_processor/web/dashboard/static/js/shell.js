// What stands around every page: the bar, and word of anything that makes the page untrustworthy.

import { h } from "./dom.js";
import { age, count, moment, number, sentence } from "./format.js";
import { icon } from "./icons.js";
import { showHelp } from "./keys.js";
import { releaseButton } from "./orders.js";
import { badge, breakerState, code, empty, holdsIn, menu, notice, prose } from "./parts.js";
import { changed, link } from "./route.js";
import { local, session } from "./storage.js";

const MATCHERS = ["execution_id", "agent", "dependency", "tool_name", "detector"];

export function shell(state, content) {
  const { route, status, data, error } = state;
  if (error?.status === 401) return signIn();
  const outage = outageOf(state);
  const refused = error && !outage;
  const key = route.page;
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the content"),
    bar(state, outage),
    h(
      "main",
      { tabindex: "-1" },
      h(".notices", { role: "alert" }, outage ? outageNotice(outage, state) : status && warnings(status)),
      refused
        ? empty(
            "troubled",
            "This page cannot be shown",
            h("p", prose(sentence(error.message))),
            h("a.button", { href: link("runs", { namespace: null }) }, "See all runs"),
          )
        : h(
            ".page",
            { key, class: outage && "stale", "aria-busy": !data && !outage && "true" },
            content || (!outage && h("p.loading", "Loading…")),
          ),
    ),
  ];
}

function outageOf({ error, late }) {
  if (error?.status === 0)
    return [
      "The daemon does not answer.",
      "Check that `halfhalt serve` is running, or open another processor's address.",
    ];
  if (error?.status === 429) return ["The daemon is busy.", "Detection comes first."];
  if (error?.status >= 500) return ["The daemon cannot read from NATS.", sentence(error.message)];
  return late && ["The daemon is slow to answer.", "It is busy, or it is waiting for NATS."];
}

function outageNotice([title, text], { data, updatedAt }) {
  const shown = data && updatedAt && ` What is shown is from ${moment(updatedAt / 1000)}.`;
  return notice("red", "troubled", h("b", title), " ", prose(text), shown, " This page keeps trying.");
}

function warnings(status) {
  const unowned = status.partitions.filter((partition) => !partition.owner).length;
  const lag = Math.max(0, ...status.partitions.map((partition) => (partition.owner ? partition.lag : 0)));
  const failing = status.processors.find(({ alive, trouble }) => alive && trouble);
  const total = status.silences.filter(({ control }) => !MATCHERS.some((name) => control[name]));
  const more = h("a", { href: link("status") }, "See the status.");
  return [
    !status.running &&
      notice(
        "red",
        "troubled",
        h("b", "No processor is watching."),
        " Nothing is being detected, and this is what was last known.",
        " The processor that serves this page is not ready; its log says why.",
      ),
    status.running &&
      unowned &&
      notice(
        "amber",
        "troubled",
        h("b", `No processor watches ${count(unowned, "partition")}.`),
        " Runs there are not watched until one has taken over and caught up. ",
        more,
      ),
    failing && notice("red", "troubled", h("b", "A processor is failing."), " ", prose(sentence(failing.trouble))),
    lag > 10 &&
      notice("amber", "wait", h("b", "Detection is behind the log."), " Findings and this page come late. ", more),
    total.map(({ id, control, expires_at }) =>
      notice(
        "violet",
        "silence",
        h(
          ".line",
          h(
            "span",
            h("b", `Every detector is silenced${control.namespace ? ` in ${control.namespace}` : ""}`),
            ` until ${moment(expires_at)}, by ${control.issuer ?? "operator"}. `,
            control.reason,
          ),
          releaseButton(status, id, "this silence"),
        ),
      ),
    ),
  ];
}

function bar({ route, status, updatedAt, namespaces }, outage) {
  const open = status?.breakers.filter((breaker) => breaker.state !== "closed").length;
  const off = status?.breakers.some((breaker) => breakerState(breaker, status) === "off");
  const held = status && holdsIn(status).length + status.silences.length;
  const blind = status?.blind_spots.length;
  const pages = [
    ["runs", "Runs"],
    ["breakers", "Breakers", open && h("span.total.red", number(open)), off && h("span.total.amber", "off")],
    ["commands", "Commands", held && h("span.total", number(held))],
    ["audit", "Audit"],
    ["status", "Status", blind && h("span.total.amber", { title: count(blind, "blind spot") }, number(blind))],
    ["report", "Report"],
  ];
  const here = route.page === "run" ? "runs" : route.page;
  const tab = ([page, ...text], index) =>
    h("a", { href: link(page), "aria-current": page === here && "page", "data-key": index + 1 }, text);
  const pulse = outage ? (updatedAt ? `${age((Date.now() - updatedAt) / 1000)} old` : "Offline") : status && "Live";
  return h(
    "header.bar",
    h("a.brand", { href: link("runs") }, h("img", { src: "static/icon.svg", alt: "" }), "halfhalt"),
    h("nav", { "aria-label": "Pages" }, pages.map(tab)),
    h(
      ".tools",
      namespaceMenu(route, namespaces),
      status?.read_only && badge("grey", "read-only"),
      pulse && h("span.pulse", { class: outage ? "red" : "green" }, pulse),
      h(
        "button.quiet",
        { onclick: switchTheme, "aria-label": "Dark or light", title: "Dark or light", "data-key": "d" },
        icon("theme"),
      ),
      h(
        "button.quiet.wide-only",
        { onclick: showHelp, "aria-label": "Keys", title: "Keys", "data-key": "?" },
        icon("keys"),
      ),
    ),
  );
}

/** Those who use one namespace never see it. */
function namespaceMenu({ page, query }, known) {
  const choices = [["", "All namespaces"], ...[...known].sort().map((name) => [name, name])];
  // A run stays in its own namespace, so the choice leads back to the table.
  const choose = (namespace) => (location.hash = page === "run" ? link("runs", { namespace }) : changed({ namespace }));
  return (known.size > 1 || query.namespace) && menu("namespace", "Namespace", query.namespace ?? "", choices, choose);
}

function signIn() {
  const onsubmit = (event) => {
    event.preventDefault();
    session.set("token", event.target.elements.token.value.trim());
    dispatchEvent(new Event("refresh"));
  };
  const input = h("input", {
    name: "token",
    type: "password",
    required: true,
    pattern: " *[!-~]+ *",
    autofocus: true,
    autocomplete: "current-password",
  });
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1.brand", h("img", { src: "static/icon.svg", alt: "" }), "halfhalt"),
    h(
      "p.muted",
      "This daemon needs its token, the value of ",
      code("HALFHALT_HTTP_TOKEN"),
      ". It is kept until you close this tab.",
    ),
    h("input", { hidden: true, autocomplete: "username", value: "halfhalt" }), // for password managers
    h("label.field", h("span", "Token"), input),
    h("div", { role: "alert" }, session.get("token") && notice("red", "troubled", "The daemon refused that token.")),
    h("button.primary", "Open the dashboard"),
  );
}

export function applyTheme() {
  document.documentElement.dataset.theme = local.get("theme");
}

/** Switching to the system's own theme goes back to following it. */
function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (local.get("theme") || system) === "dark" ? "light" : "dark";
  local.set("theme", next === system ? "" : next);
  applyTheme();
}
