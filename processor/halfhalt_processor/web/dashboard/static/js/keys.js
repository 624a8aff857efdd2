// The keyboard. A key presses the control that has it as `data-key`: in the row that has the focus, or else on the page.

import { closeDialog, dialogIsOpen, openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { ORDERS } from "./order_dialog.js";
import { change, current, link } from "./route.js";

const HELP = {
  Look: [
    ["/", "Filter"],
    ["t", "Only troubled runs"],
    ["j k", "Next and previous row"],
    ["Enter", "Open the row"],
    ["[ ]", "Previous and next page"],
    ["Esc", "Go back"],
    ["1 6", "Runs to Report"],
  ],
  Act: [
    ["c", "Cancel"],
    ["w", "Wrap up"],
    ["p", "Pause or resume"],
    ["l", "Throttle"],
    ["n", "Nudge"],
    ["s", "Silence"],
    ["m", "Silence by matcher"],
    ["r", "Release or re-arm"],
    ["d", "Dark or light"],
  ],
};

export function showHelp() {
  const line = ([keys, text]) =>
    h(
      "div",
      h(
        "dt",
        keys.split(" ").map((key, index) => [index && keys === "1 6" && "–", h("kbd", key)]),
      ),
      h("dd", text),
    );
  openDialog(() =>
    h(
      ".help",
      h("h2", { id: "dialog-title" }, "Keys"),
      h(
        ".pair",
        Object.entries(HELP).map(([title, lines]) => h("section", h("h3", title), h("dl", lines.map(line)))),
      ),
      h(
        "footer",
        h("span.muted", "Every action asks before it is sent."),
        h("button", { onclick: closeDialog }, "Close"),
      ),
    ),
  );
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || dialogIsOpen()) return;
  const { key, target } = event;
  // A field of the dialog that has just closed keeps the focus until the next frame.
  if (target.matches("input, select, textarea") && !target.closest("dialog")) {
    if (target.id !== "search" || !["Escape", "Enter"].includes(key)) return;
    if (key === "Escape") target.value = "";
    change({ q: target.value });
    target.blur();
  } else if (!press(key, target)) return;
  event.preventDefault();
}

function press(key, target) {
  const row = target.closest("[data-row]");
  const { page, query } = current();
  if (key === "/") document.getElementById("search")?.focus();
  else if (key === "j" || key === "k") move(row, key === "j" ? 1 : -1);
  else if (key === "t" && page === "runs") change({ status: query.status === "troubled" ? null : "troubled" });
  else if (key === "t") location.hash = link("runs", { status: "troubled" });
  else if (key === "Enter") return target === row && click(row.querySelector("summary, a"));
  else if (key === "Escape") click(document.querySelector("[data-back]")) || (location.hash = link("runs"));
  else if (row?.matches(".lane") && Object.values(ORDERS).some((order) => order.key === key)) orderLane(row, key);
  else return click(control(key, row) ?? control(key, null));
  return true;
}

const control = (key, row) =>
  [...document.querySelectorAll(`[data-key="${CSS.escape(key)}"]`)].find((one) => one.closest("[data-row]") === row);

/** A lane has no buttons. Its run is opened first, so that the page's buttons are that run's and not its parent's. */
function orderLane(lane, key) {
  const label = lane.querySelector("a.label");
  const order = () => click(control(key, null));
  if (label.ariaCurrent || label.href === location.href) return order();
  addEventListener("hashchange", order, { once: true });
  return click(label);
}

function click(element) {
  element?.click();
  return Boolean(element);
}

function move(row, by) {
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[row ? rows.indexOf(row) + by : 0]?.focus();
}
