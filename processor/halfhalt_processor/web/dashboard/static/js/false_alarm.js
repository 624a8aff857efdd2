// The button that marks a false alarm, and then shows the rule that would have left the run alone.

import { post } from "./api.js";
import { closeDialog, openDialog, tell } from "./dialog.js";
import { h } from "./dom.js";
import { count, sentence, words } from "./format.js";
import { icon } from "./icons.js";
import { code, notice, prose } from "./parts.js";
import { local } from "./storage.js";

// News of a dead process or of a blind budget holds nothing against the run.
const NOT_ALARMS = new Set(["lost", "no_price", "no_tokens", "no_steps", "no_baseline", "no_session"]);

export const isAlarm = (finding) => Boolean(finding.execution_id) && !NOT_ALARMS.has(finding.kind);

export const falseAlarm = (namespace, finding, marked) =>
  h("button.small", { onclick: () => ask(namespace, finding) }, marked ? "Get the rule" : "Mark as a false alarm");

function ask(namespace, { execution_id, detector }) {
  let sending, failure, answer;

  async function send(event) {
    event.preventDefault();
    if (sending) return;
    const { issuer, reason } = Object.fromEntries(new FormData(event.target));
    local.set("issuer", issuer.trim());
    [sending, failure] = [true, null];
    redraw();
    try {
      const given = { namespace, execution_id, detector, reason, issuer: issuer.trim() || "dashboard" };
      answer = await post("false-alarms", given);
    } catch (error) {
      const unsure = error.status === 0 || error.status === 503;
      failure = sentence(error.message) + (unsure ? " It may be recorded all the same; trying again is safe." : "");
    }
    sending = false;
    if (redraw()) document.querySelector("dialog footer button")?.focus();
    else tell(!failure, failure ? prose(failure) : "The false alarm is recorded.");
    dispatchEvent(new Event("refresh"));
  }

  const issuer = local.get("issuer");
  const field = (label, props) => h("label.field", h("span", label), h("input", props));
  const question = () =>
    h(
      "form",
      { onsubmit: send },
      h("h2", { id: "dialog-title" }, "Mark as a false alarm"),
      h(
        "p.muted",
        `What the ${words(detector)} detector has in force is lifted, and it leaves this run and its descendants alone `,
        "for a day. You get a rule for the policy, which is not changed.",
      ),
      field("Reason", { name: "reason", maxlength: 4000, placeholder: "For the audit trail", autofocus: true }),
      field("Your name", { name: "issuer", maxlength: 100, value: issuer, placeholder: "dashboard" }),
      h("div", { "aria-live": "polite" }, failure && notice("red", "troubled", prose(failure))),
      h(
        "footer",
        h("span.muted", { "aria-live": "polite" }, sending && "Replaying the run…"),
        h("button", { type: "button", onclick: closeDialog }, "Close"),
        h("button.primary", { "aria-disabled": sending && "true" }, "Mark it"),
      ),
    );
  const redraw = openDialog(() => (answer ? outcome(answer) : question()));
}

function outcome({ findings, recorded, lifted, silences, stopped, rule, notes, case: saved }) {
  const done = [
    `It covers ${count(findings.length, "finding")}.`,
    lifted.length && `Lifted: ${lifted.map(({ action }) => words(action)).join(", ")}.`,
    silences.length && "The run goes on under a silence, which the Commands page can release.",
    stopped && "The run had been stopped, which cannot be undone. Start it again once the policy allows for it.",
  ];
  return h(
    "div",
    h("h2", { id: "dialog-title" }, recorded.length ? "The false alarm is recorded" : "This was recorded before"),
    h("p.muted", done.filter(Boolean).join(" ")),
    rule && [
      h("p", "With this at the end of the policy, the run would have been left alone:"),
      h("pre.rule.whole", rule),
    ],
    notes.map((note) => h("p", prose(note))),
    saved && h("p.footnote", "A saved run is a good case for ", code("halfhalt replay --expect quiet"), "."),
    h(
      "footer",
      h("button", { onclick: closeDialog }, "Close"),
      saved && h("button", { onclick: () => download(saved) }, icon("download"), "Save the run"),
    ),
  );
}

function download({ name, text }) {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(new Blob([text], { type: "application/jsonl" }));
  anchor.download = name;
  anchor.click();
  URL.revokeObjectURL(anchor.href);
}
