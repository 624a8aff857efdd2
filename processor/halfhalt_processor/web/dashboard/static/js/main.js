// Asks for the page's data again and again, and draws it. A page is {title, load(route), view(data, route, status)}.
// The status is already narrowed to the chosen namespace, which a page's own `load` takes from `route.query.namespace`.

import { get } from "./api.js";
import { draw, plain } from "./dom.js";
import { onKey } from "./keys.js";
import audit from "./pages/audit.js";
import breakers from "./pages/breakers.js";
import commands from "./pages/commands.js";
import report from "./pages/report.js";
import run from "./pages/run.js";
import runs from "./pages/runs.js";
import fleet from "./pages/status.js";
import { empty } from "./parts.js";
import { current, link } from "./route.js";
import { applyTheme, shell } from "./shell.js";

const EVERY = 1500;
const AT_LEAST_EVERY = 8000;
const LATE_AFTER = 5000;
const PAGES = new Map(Object.entries({ runs, run, breakers, commands, audit, status: fleet, report }));
const NO_PAGE = { title: () => "Not found", view: () => empty("lost", "There is no such page") };

const state = {
  route: current(),
  status: null,
  data: null,
  error: null,
  late: false,
  updatedAt: 0,
  list: link("runs"),
  namespaces: new Set(), // all that any page has met
};
let turn = 0;
let timer;

const page = () => PAGES.get(state.route.page) ?? NO_PAGE;

async function refresh() {
  const [mine, began] = [++turn, performance.now()];
  clearTimeout(timer);
  timer = setTimeout(() => update({ late: true }), LATE_AFTER);
  const [status, data] = await Promise.allSettled([
    get("status", { namespace: state.route.query.namespace }),
    page().load?.(state.route, state.data) ?? {},
  ]);
  if (mine !== turn) return;
  for (const name of [status, data].flatMap(({ value }) => value?.namespaces ?? [])) state.namespaces.add(name);
  clearTimeout(timer);
  const error = status.reason ?? data.reason ?? null;
  // A busy daemon is asked less often, a hidden tab costs it nothing, and a wrong token is not tried again.
  const rest = error ? EVERY : Math.min(Math.max(EVERY, 4 * (performance.now() - began)), AT_LEAST_EVERY);
  if (error?.status !== 401) timer = setTimeout(() => document.hidden || refresh(), data.value?.read_until ? 0 : rest);
  update({
    status: status.value ?? state.status,
    data: data.value ?? state.data,
    error,
    late: false,
    updatedAt: error ? state.updatedAt : Date.now(),
  });
}

function update(changes) {
  const { route, status, data } = Object.assign(state, changes);
  draw(document.getElementById("app"), shell(state, data && status && page().view(data, route, status, state.list)));
  document.title = plain(`${page().title(data)} · halfhalt`);
}

function navigate() {
  const [before, route] = [state.route, current()];
  const elsewhere = route.query.namespace !== before.query.namespace;
  const moved = elsewhere || route.page !== before.page || !(page().keeps?.(state.data, route) ?? true);
  const list = route.page === "run" ? state.list : location.hash || link("runs");
  update({
    route,
    list,
    status: elsewhere ? null : state.status,
    data: moved ? null : state.data,
    error: moved && state.error?.status < 500 && state.error.status ? null : state.error,
  });
  const paged = !moved && document.querySelector("[data-paged]");
  if (moved || route.query.offset !== before.query.offset) paged ? paged.scrollIntoView() : scrollTo(0, 0);
  if (moved && !elsewhere) document.querySelector("main")?.focus({ preventScroll: true });
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("refresh", refresh);
addEventListener("resize", () => update({}));
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
applyTheme();
navigate();
