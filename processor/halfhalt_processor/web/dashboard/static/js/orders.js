// The buttons that give orders. Each asks first, says whom it would reach, and waits for the receipt.

import { post } from "./api.js";
import { closeDialog, openDialog, tell } from "./dialog.js";
import { h } from "./dom.js";
import { capital, count, sentence, shortId } from "./format.js";
import { icon } from "./icons.js";
import { notice, prose } from "./parts.js";
import { local } from "./storage.js";

const ACTIONS = {
  nudge: { key: "n", about: "The model reads your text in its next step." },
  pause: {
    key: "p",
    seconds: 3600,
    about: "The run and its descendants wait at their next gate, until they are resumed or the time is up.",
  },
  resume: { key: "p", about: "The run and its descendants go on from where they wait." },
  throttle: { key: "l", seconds: 300, about: "Calls wait at the gate, so that they pass no faster than the rate." },
  silence: { key: "s", seconds: 3600, about: "Findings are still recorded, but cause no command and no alert." },
  release: { key: "r", about: "It ends now, before its time." },
  cancel: { key: "c", about: "The run and all its descendants end, in any process. This cannot be undone." },
};
const DURATIONS = {
  60: "1 minute",
  300: "5 minutes",
  900: "15 minutes",
  3600: "1 hour",
  14400: "4 hours",
  86400: "1 day",
};
const NOT_DONE = {
  queued: "is stored, but no processor has read it yet. It takes effect when one does",
  pending: "has no receipt yet. It is sent again until one comes or it expires; the audit trail will say which",
  accepted: "has reached the agent, whose model gets it at its next step",
  unread: "was not applied: the run ended before its model got it",
  stale: "came too late: the run had moved on",
  ended: "came too late: the run had ended",
  unknown: "was not applied: the agent does not know the run",
  unsupported: "was not applied: the agent cannot do this",
};

/** `scopes` are the targets to choose from, as [label, fields]. `title` names the first. */
export function orderButton(status, action, title, scopes, { text = capital(action), small = false } = {}) {
  const label = `${capital(action)} ${title}`;
  const onclick = () => ask(action, label, scopes);
  const props = { key: action, onclick, title: label, "data-key": ACTIONS[action].key, "aria-label": !text && label };
  const kind = [action === "cancel" && "danger", !text && "quiet", small && "small"].filter(Boolean).join(" ");
  return !status.read_only && h("button", { class: kind, ...props }, icon(action), text);
}

export const releaseButton = (status, id, title) =>
  orderButton(status, "release", title, [[id, { command_id: id }]], { small: true });

export function runButton(status, action, { namespace, execution_id, agent }, options) {
  // A silence takes patterns, and an agent's name must match only itself.
  const name = action === "silence" ? agent.replace(/[[*?]/g, "[$&]") : agent;
  const scopes = [
    [`This run, ${shortId(execution_id)}`, { namespace, execution_id }],
    agent && [`Every run of ${agent}`, { namespace, agent: name }],
  ];
  return orderButton(status, action, agent || "this run", scopes.filter(Boolean), options);
}

/** A run that has been told to pause may not have come to a gate yet. */
export const isPaused = (status, run) =>
  run.waiting === "pause" ||
  status.commands.some(
    ({ namespace, command }) =>
      command.action === "pause" && namespace === run.namespace && command.target?.execution_id === run.execution_id,
  );

function ask(action, title, scopes) {
  let [[, scope]] = scopes;
  let reach, failure, sending;

  async function plan() {
    const asked = scope;
    reach = failure = null;
    if (action === "silence" || action === "release") return;
    const answer = await post(`plans/${action}`, { ...asked, ...(action === "nudge" && { text: "." }) }).catch(
      (error) => error,
    );
    if (asked !== scope) return;
    if (answer instanceof Error) failure = sentence(answer.message);
    else reach = `It reaches ${count(answer.runs, "open run")}.`;
    redraw();
  }

  async function send(event) {
    event.preventDefault();
    if (sending) return;
    const { issuer, duration, rate, reason, text } = Object.fromEntries(new FormData(event.target));
    local.set("issuer", issuer.trim());
    const numbers = { duration: Number(duration) || undefined, rate: Number(rate) || undefined };
    [sending, failure] = [true, null];
    redraw();
    try {
      const outcome = await post(`orders/${action}`, {
        ...scope,
        ...numbers,
        reason,
        text,
        issuer: issuer.trim() || "dashboard",
      });
      if (redraw()) closeDialog();
      tell(outcome.ok, describe(outcome));
    } catch (error) {
      const unsure = error.status === 0 || error.status === 503;
      failure = sentence(error.message) + (unsure ? " It may have been stored all the same; see the audit trail." : "");
      sending = false;
      if (!redraw()) tell(false, prose(failure));
    }
    dispatchEvent(new Event("refresh"));
  }

  function choice([label, fields]) {
    const onchange = () => {
      scope = fields;
      plan();
      redraw();
    };
    return h("label.choice", h("input", { type: "radio", name: "scope", checked: fields === scope, onchange }), label);
  }

  const issuer = local.get("issuer");
  const redraw = openDialog(() =>
    h(
      "form",
      { onsubmit: send },
      h("h2", { id: "dialog-title" }, title),
      h("p.muted", ACTIONS[action].about),
      scopes.length > 1 && h("fieldset", { "aria-label": "Target" }, scopes.map(choice)),
      fields(action, issuer),
      h("div", { "aria-live": "polite" }, failure && notice("red", "troubled", prose(failure))),
      h(
        "footer",
        h("span.muted", { "aria-live": "polite" }, sending ? "Waiting for the receipt…" : reach),
        h("button", { type: "button", onclick: closeDialog }, "Close"),
        h(
          "button.primary",
          { class: action === "cancel" && "danger", "aria-disabled": sending && "true" },
          action === "cancel" ? "Cancel for good" : capital(action),
        ),
      ),
    ),
  );
  plan();
}

function fields(action, issuer) {
  const field = (label, tag, props, ...children) => h("label.field", h("span", label), h(tag, props, children));
  const { seconds } = ACTIONS[action];
  const options = Object.entries(DURATIONS).map(([value, text]) => h("option", { value }, text));
  return [
    action === "nudge" &&
      field("Text for the model", "textarea", {
        name: "text",
        required: true,
        maxlength: 4000,
        rows: 3,
        autofocus: true,
      }),
    seconds &&
      h(
        ".pair",
        action === "throttle" &&
          field("Calls a second (0 holds all)", "input", {
            name: "rate",
            type: "number",
            required: true,
            min: 0,
            max: 1e6,
            step: "any",
            value: "0.5",
          }),
        field("For", "select", { name: "duration", value: String(seconds) }, options),
      ),
    field("Reason", "input", {
      name: "reason",
      maxlength: 4000,
      placeholder: "For the audit trail",
      autocomplete: "off",
      autofocus: true,
    }),
    field("Your name", "input", { name: "issuer", maxlength: 100, value: issuer, placeholder: "dashboard" }),
  ];
}

function describe({ action, status, answers }) {
  if (status === "in_force") return action === "release" ? "Released." : `The ${action} is in force.`;
  if (status !== "applied") return `The ${action} ${NOT_DONE[status] ?? `is ${status}`}.`;
  const applied = answers.filter((answer) => answer.status === "applied").length;
  return `The ${action} was applied${answers.length > 1 ? `: ${applied} of ${count(answers.length, "receipt")}` : ""}.`;
}
