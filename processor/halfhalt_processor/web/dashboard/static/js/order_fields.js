// The fields of an order's dialog, and the control message that they stand for.

import { h } from "./dom.js";
import { chosenNamespace } from "./route.js";

const UNITS = { seconds: 1, minutes: 60, hours: 3600, days: 86_400 };
const PER = { "a second": 1, "a minute": 60, "an hour": 3600 };
const LONGEST = 366 * UNITS.days;
const MATCHERS = { agent: "Agent", detector: "Detector", tool_name: "Tool", dependency: "Dependency" };
const TEXTS = [...Object.keys(MATCHERS), "namespace", "reason", "issuer", "text"];

const field = (label, tag, props, ...children) => h("label.field", h("span", label), h(tag, props, children));

const hint = (text) => h("p.muted.hint", text);

function name(label, props, suggestions = []) {
  const list = `${props.name}-suggestions`;
  const options = [...new Set(suggestions)].map((value) => h("option", { value }));
  const input = { list, maxlength: 256, autocomplete: "off", spellcheck: "false", ...props };
  return h("div", field(label, "input", input), h("datalist", { id: list }, options));
}

/** A number and its unit. */
function amount(label, props, units, unit) {
  const options = Object.entries(units).map(([text, value]) => h("option", { value: String(value) }, text));
  return h(
    ".pair",
    field(label, "input", { type: "number", required: true, min: 0, step: "any", ...props }),
    field("Unit", "select", { name: `${props.name}_unit`, value: String(units[unit]) }, options),
  );
}

export const text = () =>
  field("Text for the model", "textarea", { name: "text", required: true, maxlength: 4000, rows: 3, autofocus: true });

export const duration = (label, value, unit) => amount(label, { name: "duration", value: String(value) }, UNITS, unit);

export const rate = () => [
  amount("Steps and calls (0 holds all)", { name: "rate", max: 1e6, value: "30" }, PER, "a minute"),
  hint("Each process gets this rate for itself, and model steps count as well as tool calls."),
];

export const dependency = (status) => [
  h(
    ".pair",
    name(
      "Dependency",
      { name: "dependency", required: true, autofocus: true },
      status.breakers.map((one) => one.dependency),
    ),
    name("Namespace", { name: "namespace", required: true, value: chosenNamespace() ?? "default" }, status.namespaces),
  ),
  hint("By default, a call's dependency is its tool, and a step's is its model."),
];

export function matchers() {
  const matcher = (key, props) => name(MATCHERS[key], { name: key, placeholder: "Any", ...props });
  return [
    h(".pair", matcher("agent", { autofocus: true }), matcher("detector")),
    h(".pair", matcher("tool_name"), matcher("dependency")),
    hint("A finding must match all that you fill in. Each may be a pattern, such as billing-*."),
  ];
}

export const signature = (issuer) => [
  field("Reason", "input", {
    name: "reason",
    maxlength: 4000,
    placeholder: "For the audit trail",
    autocomplete: "off",
    autofocus: true,
  }),
  field("Your name", "input", { name: "issuer", maxlength: 100, value: issuer, placeholder: "dashboard" }),
];

/** What is left empty is left out. */
export function read(form) {
  const given = Object.fromEntries(new FormData(form));
  return {
    ...Object.fromEntries(TEXTS.map((key) => [key, given[key]?.trim()]).filter(([, value]) => value)),
    ...(given.duration && { duration: given.duration * given.duration_unit }),
    ...(Number(given.rate) && { rate: given.rate / given.rate_unit }),
  };
}

/** Why the order `name` cannot be sent like this. A field of spaces must not widen it to everything. */
export function problem(name, control) {
  if (name === "nudge" && !control.text) return "Write what the model is to read.";
  if (name === "throttle_dependency" && !(control.dependency && control.namespace))
    return "Name the dependency and its namespace.";
  if (name === "silence_matching" && !Object.keys(MATCHERS).some((key) => control[key]))
    return "Fill in at least one matcher, or use Silence everything.";
  if (control.duration <= 0 || control.duration > LONGEST) return "The time must be above zero, and at most 366 days.";
  return null;
}
