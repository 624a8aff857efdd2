// Line drawings on a grid of 16.

import { h } from "./dom.js";
import { lookup } from "./format.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const PATHS = lookup({
  loop: "M3 7.5V7a3 3 0 0 1 3-3h7M11 2l2 2-2 2M13 8.5V9a3 3 0 0 1-3 3H3M5 14l-2-2 2-2",
  stall: "M4 2h8M4 14h8M5 2v2.5L11 11.5V14M11 2v2.5L5 11.5V14",
  retry_storm: "M9 1.5 3.5 9H8l-1 5.5L12.5 7H8z",
  budget: "M2.6 12.5a6.2 6.2 0 1 1 10.8 0M8 9.5l3-3.5",
  breaker: "M1.5 11h3l6-5.5M11.5 11h3",
  troubled: "M8 2.2 1.8 13.3h12.4zM8 6.5v3M8 11.4v.1",
  nudge: "M2.5 3h11v8H7.5l-3 2.7V11h-2z",
  block: `${RING}M3.8 3.8l8.4 8.4`,
  throttle: "M2 4h12M4.5 8h7M7 12h2",
  interrupt: "M1.5 8h8M6.5 5l3 3-3 3M13 3v10",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  resume: "M5 3v10l8-5z",
  wrap_up: "M4 14V2.5M4 3h8.5l-2 3 2 3H4",
  answer: "M13.5 3h-11v8h6l3 2.7V11h2zM5.8 7l1.6 1.6 2.8-3",
  cancel: "M4 4l8 8M12 4l-8 8",
  release: "M3.5 7.5h9v6h-9zM5.5 7.5V5a2.5 2.5 0 0 1 4.9-.7",
  silence: "M2 6h2.5L8 3v10l-3.5-3H2zM11 6.2l3.5 3.6M14.5 6.2 11 9.8",
  ok: "M3 8.5l3.2 3.2L13 4.8",
  running: "M1.5 8h3l2-5 3 10 2-5h3",
  lost: `${RING}M6.3 6.5a1.7 1.7 0 1 1 2.5 1.5c-.5.3-.8.6-.8 1.1M8 11.2v.1`,
  wait: `${RING}M8 5v3.2l2 1.3`,
  step: "M8 2l1.5 4.5L14 8l-4.5 1.5L8 14 6.5 9.5 2 8l4.5-1.5z",
  call: "M3 4.5 6.5 8 3 11.5M8.5 12H13",
  child: "M4 2.5V8a2 2 0 0 0 2 2h7M10.5 7.5 13 10l-2.5 2.5",
  message: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5M3 13.5a5 4 0 0 1 10 0",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.3 10.3 14 14",
  theme: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7",
  keys: "M1.5 4h13v8h-13zM4.5 6.7v.1M8 6.7v.1M11.5 6.7v.1M5.5 9.5h5",
  download: "M8 2.5v8M4.8 7.5 8 10.7l3.2-3.2M3 13.5h10",
  other: "M3.5 8h.1M8 8h.1M12.5 8h.1",
});

PATHS.set("across_runs", PATHS.get("loop")).set("usual_length", PATHS.get("budget"));
PATHS.set("re-arm", PATHS.get("breaker"));

export const icon = (name, otherwise = "other") =>
  h(
    "svg.icon",
    { viewBox: "0 0 16 16", "aria-hidden": "true" },
    h("path", { d: PATHS.get(name) ?? PATHS.get(otherwise) }),
  );
