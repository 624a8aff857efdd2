// The buttons that give orders. Each asks first, in the dialog of order_dialog.js.

import { h } from "./dom.js";
import { shortId } from "./format.js";
import { icon } from "./icons.js";
import { ask, ORDERS } from "./order_dialog.js";
import { isOpen, isTraced } from "./parts.js";
import { chosenNamespace } from "./route.js";

const INHERITED = ["pause", "resume", "wrap_up", "cancel"];

/** `name` is a key of ORDERS. `scopes` are the targets to choose from, as [label, fields]. `title` names the first. */
export function orderButton(status, name, title, scopes, { text = ORDERS[name].verb, small = false } = {}) {
  const { verb, key, action = name } = ORDERS[name];
  const label = `${verb} ${title}`;
  const onclick = () => ask(name, label, scopes, status);
  const props = { key: `${name} ${text}`, onclick, title: label, "data-key": key, "aria-label": !text && label };
  const kind = [name === "cancel" && "danger", !text && "quiet", small && "small"].filter(Boolean).join(" ");
  return !status.read_only && h("button", { class: kind, ...props }, icon(name, action), text);
}

/** To release a breaker's throttle turns the breaker off, so it gets the breaker's dialog wherever it is listed. */
export function releaseButton(status, id, title) {
  const outage = (throttle) => throttle?.replace(/\d+$/, "");
  const breaker = status.breakers.find((one) => outage(one.command_id) === outage(id));
  const [name, named] = breaker ? ["release_breaker", `the breaker of ${breaker.dependency}`] : ["release", title];
  return orderButton(status, name, named, [[id, { command_id: id }]], { small: true });
}

export function runButton(status, action, { namespace, execution_id, root_execution_id: root, agent }, options) {
  // A silence takes patterns, and an agent's name must match only itself.
  const name = action === "silence" ? agent.replace(/[[*?]/g, "[$&]") : agent;
  const inTree = root && root !== execution_id && INHERITED.includes(action);
  const scopes = [
    [`This run, ${shortId(execution_id)}`, { namespace, execution_id }],
    inTree && [`Its whole tree, from ${shortId(root)}`, { namespace, execution_id: root }],
    agent && [`Every run of ${agent}`, { namespace, agent: name }],
  ];
  return orderButton(status, action, agent || "this run", scopes.filter(Boolean), options);
}

/** The orders that can be given to a run. `family` is the run and its descendants, which may outlive it. */
export function ordersFor(status, run, family) {
  if (isTraced(run)) return ["silence"];
  const hold = isPaused(status, run) ? "resume" : "pause";
  if (isOpen(run)) return ["nudge", hold, "throttle", "silence", "wrap_up", "cancel"];
  return family.some(isOpen) ? [hold, "silence", "wrap_up", "cancel"] : ["silence"];
}

/** A run that has been told to pause may not have come to a gate yet. */
export const isPaused = (status, run) =>
  run.waiting === "pause" ||
  run.pausing ||
  status.commands.some(
    ({ namespace, command }) =>
      command.action === "pause" && namespace === run.namespace && command.target?.execution_id === run.execution_id,
  );

export const dependencyButton = (status) =>
  orderButton(status, "throttle_dependency", "a dependency", [["", {}]], { text: "Throttle a dependency" });

/** The chosen namespace comes first, so that an order reaches no further than the page shows unless it is asked to. */
export function namespaceScopes() {
  const namespace = chosenNamespace();
  return [namespace && [`The namespace ${namespace}`, { namespace }], ["Every namespace", {}]].filter(Boolean);
}
