// The one modal dialog, and the note that follows it.

import { draw, h } from "./dom.js";
import { icon } from "./icons.js";

const dialog = document.getElementById("dialog");
const toast = document.getElementById("toast");
const TOAST_FOR = 8000;
let opened = 0;
let fading;

export const dialogIsOpen = () => dialog.open;

export const closeDialog = () => dialog.close();

/** Shows what `view` returns. Gives a function that draws it again, and says whether it is still open. */
export function openDialog(view) {
  const number = ++opened;
  draw(dialog, null);
  draw(dialog, view());
  dialog.showModal();
  return () => {
    const open = dialog.open && number === opened;
    if (open) draw(dialog, view());
    return open;
  };
}

/** Bad news stays until it is dismissed. */
export function tell(good, ...text) {
  const dismiss = () => draw(toast, null);
  const button = h("button.quiet", { onclick: dismiss, "aria-label": "Dismiss" }, icon("cancel"));
  draw(toast, h(".toast", { class: good ? "green" : "red" }, icon(good ? "ok" : "troubled"), h("span", text), button));
  clearTimeout(fading);
  if (good) fading = setTimeout(dismiss, TOAST_FOR);
}

// A question about one page must not stay open over another, as after Back.
addEventListener("hashchange", closeDialog);
