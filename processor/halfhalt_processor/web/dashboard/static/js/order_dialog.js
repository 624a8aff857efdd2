// The question before an order. It says whom the order would reach, sends it, and tells what the receipts say.

import { post } from "./api.js";
import { closeDialog, openDialog, tell } from "./dialog.js";
import { h } from "./dom.js";
import { count, number, sentence } from "./format.js";
import * as fields from "./order_fields.js";
import { notice, prose } from "./parts.js";
import { local } from "./storage.js";

const SILENCE = {
  verb: "Silence",
  action: "silence",
  about: "Findings are still recorded, but cause no command and no alert.",
};

/** The key is also the order's action, unless `action` names another. */
export const ORDERS = {
  nudge: { verb: "Nudge", key: "n", about: "The model reads your text in its next step.", fields: fields.text },
  pause: {
    verb: "Pause",
    key: "p",
    about: "The run and its descendants wait before their next step or call, until they are resumed or the time is up.",
    fields: () => fields.duration("For", 1, "hours"),
  },
  resume: {
    verb: "Resume",
    key: "p",
    about: "This lifts the pause that the run was given, also for its descendants. One that has another pause stays paused.",
  },
  throttle: {
    verb: "Throttle",
    key: "l",
    about: "The run is slowed down. Its descendants are not.",
    fields: () => [fields.rate(), fields.duration("For", 5, "minutes")],
  },
  throttle_dependency: {
    verb: "Throttle",
    action: "throttle",
    key: "l",
    about: "Only the steps and calls that rely on the dependency are slowed down, in every run of the namespace.",
    fields: (status, scope) => [
      !scope.dependency && fields.dependency(status),
      fields.rate(),
      fields.duration("For", 5, "minutes"),
    ],
  },
  silence: { ...SILENCE, key: "s", fields: () => fields.duration("For", 1, "hours") },
  silence_matching: { ...SILENCE, key: "m", fields: () => [fields.matchers(), fields.duration("For", 1, "hours")] },
  release: { verb: "Release", key: "r", about: "It ends now, before its time." },
  release_breaker: {
    verb: "Release",
    action: "release",
    key: "r",
    about: "This turns the breaker off.",
    fields: () => fields.duration("Keep it off for", 5, "minutes"),
  },
  rearm: {
    verb: "Re-arm",
    action: "release",
    key: "r",
    about: "The breaker may open again, at once if calls still fail.",
  },
  wrap_up: {
    verb: "Wrap up",
    key: "w",
    about: "The run and its descendants get one last step, to say what is done and what is left. One that goes on is cancelled.",
  },
  cancel: {
    verb: "Cancel",
    key: "c",
    about: "The run and all its descendants end, in any process. This cannot be undone.",
  },
};
const OUTCOMES = {
  applied: "was applied",
  in_force: "is in force",
  queued: "is stored, but no processor has read it yet. It takes effect when one does",
  pending: "has no receipt yet. It is sent again until one comes or it expires; the audit trail will say which",
  accepted: "has reached the agent, whose model gets it at its next step",
  held: "was not applied: another pause still holds the run",
  unread: "was not applied: the run ended before its model got it",
  stale: "came too late: the run had moved on",
  ended: "came too late: the run had ended",
  unknown: "was not applied: the agent does not know the run",
  unsupported: "was not applied: the agent cannot do this",
};
const ANSWERS = {
  applied: "applied it",
  accepted: "accepted it",
  pending: "gave no receipt",
  ended: "had ended",
  held: "stayed paused",
};
const PLAN_AFTER = 250;

export function ask(name, title, scopes, status) {
  const order = { action: name, ...ORDERS[name] };
  let [[, scope]] = scopes;
  let form, planned, failure, sending, typing;
  let plans = 0;

  async function plan() {
    const mine = ++plans;
    const control = { ...scope, ...fields.read(form), ...(name === "nudge" && { text: "." }) };
    const ready = name === "nudge" || (form.matches(":valid") && !fields.problem(name, control));
    const answer = ready ? await post(`plans/${order.action}`, control).catch((error) => error) : null;
    if (mine !== plans || sending) return;
    [planned, failure] = answer instanceof Error ? [null, sentence(answer.message)] : [answer, null];
    redraw();
  }

  /** What was said of the earlier target goes at once, so that it is never read as true of the new one. */
  function oninput({ target }) {
    if (["reason", "issuer", "text"].includes(target.name)) return;
    if (target.name === "scope") scope = scopes[target.value][1];
    planned = failure = null;
    plans++;
    clearTimeout(typing);
    typing = setTimeout(plan, PLAN_AFTER);
    redraw();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (sending) return;
    const control = { ...scope, ...fields.read(form) };
    clearTimeout(typing);
    failure = fields.problem(name, control);
    sending = !failure;
    redraw();
    if (!sending) return;
    local.set("issuer", control.issuer ?? "");
    try {
      const outcome = await post(`orders/${order.action}`, { issuer: "dashboard", ...control });
      if (redraw()) closeDialog();
      tell(outcome.ok, describe(name, outcome));
    } catch (error) {
      const unsure = error.status === 0 || error.status === 503;
      failure = sentence(error.message) + (unsure ? " It may have been stored all the same; see the audit trail." : "");
      sending = false;
      if (!redraw()) tell(false, prose(failure));
    }
    dispatchEvent(new Event("refresh"));
  }

  const choice = ([label], index) =>
    h("label.choice", h("input", { type: "radio", name: "scope", value: String(index), checked: !index }), label);
  const inputs = [order.fields?.(status, scope), fields.signature(local.get("issuer"))];
  const redraw = openDialog(() =>
    h(
      "form",
      { onsubmit, oninput },
      h("h2", { id: "dialog-title" }, title),
      h("p.muted", name === "release" && planned?.about ? `This lifts ${planned.about}, before its time.` : order.about),
      scopes.length > 1 && h("fieldset", { "aria-label": "Target" }, scopes.map(choice)),
      inputs,
      h(
        "div",
        { key: "notices", "aria-live": "polite" },
        failure
          ? notice("red", "troubled", prose(failure))
          : planned?.warnings && notice("amber", "troubled", planned.warnings.map(sentence).join(" ")),
      ),
      h(
        "footer",
        h("span.muted", { "aria-live": "polite" }, sending ? "Waiting for the receipt…" : planned && reach(planned)),
        h("button", { type: "button", onclick: closeDialog }, "Close"),
        h(
          "button.primary",
          { class: name === "cancel" && "danger", "aria-disabled": sending && "true" },
          name === "cancel" ? "Cancel for good" : order.verb,
        ),
      ),
    ),
  );
  form = document.querySelector("dialog form");
  plan();
}

const reach = ({ runs, descendants }) =>
  `It reaches ${count(runs, "open run")}${descendants ? `, counting ${count(descendants, "descendant")}` : ""}.`;

function describe(name, { action, status, ok, runs = {} }) {
  if (ok && name === "rearm") return "The breaker is armed again.";
  if (ok && name === "release_breaker") return "The breaker is off.";
  if (status === "in_force" && action === "release") return "Released.";
  const answers = Object.entries(runs);
  const total = answers.reduce((sum, [, many]) => sum + many, 0);
  const each = answers.map(([answer, many]) => `${number(many)} ${ANSWERS[answer] ?? `answered “${answer}”`}`);
  const detail = status !== "queued" && (total > 1 || (runs.held && status !== "held"));
  const said = `The ${action.replace("_", "-")} ${OUTCOMES[status] ?? `is ${status}`}.`;
  return detail ? `${said} Of ${count(total, "run")}, ${each.join(", ")}.` : said;
}
