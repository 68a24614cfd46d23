// Keeps the page fresh, and in step with the Airflow UI around it. The server renders everything that it shows.
"use strict";

const REFRESH_MS = 15_000;
const PATIENCE_MS = 30_000;
const FOCUSABLE = "main :is(a[href], button, .scroll)";
const root = document.documentElement;
const airflow = window.frameElement ? window.parent : null;
const here = () => location.pathname + location.search;

function followTheme() {
  const shell = airflow?.document.documentElement;
  const apply = () => {
    const framed = shell?.classList.contains("dark") ? "dark" : "light";
    root.dataset.theme = shell ? framed : localStorage.getItem("theme");
  };
  apply();
  if (shell) new MutationObserver(apply).observe(shell, { attributeFilter: ["class"] });
}

// Airflow's address ends with ours, and only Airflow's window makes history: a frame's entries die with the frame.
function airflowsAddress() {
  const [, entry, inner] = airflow?.location.pathname.match(/^(.*\/plugin\/etl-feed)(\/.*)?$/) ?? [];
  return { entry, inner: inner?.startsWith(root.dataset.home) ? inner + airflow.location.search : root.dataset.home };
}

function shareAddress() {
  const { entry } = airflowsAddress();
  if (entry) airflow.history.replaceState(airflow.history.state, "", entry + here());
}

function followAirflow() {
  const { entry, inner } = airflowsAddress();
  if (entry && inner !== here()) location.replace(inner);
}

function joinAirflow() {
  if (airflowsAddress().inner === here()) shareAddress();
  else followAirflow();
  const gone = new AbortController();
  addEventListener("pagehide", () => gone.abort());
  airflow?.addEventListener("popstate", followAirflow, { signal: gone.signal });
  // The menu item changes Airflow's address and tells nobody.
  airflow?.addEventListener("click", () => setTimeout(followAirflow), { signal: gone.signal });
}

function openLink(link) {
  if (link.matches("[data-airflow]")) {
    // In the frame it would load a second Airflow, so hand the address to the router of the first.
    airflow.history.pushState(airflow.history.state, "", link.href);
    airflow.dispatchEvent(new PopStateEvent("popstate"));
  } else {
    const { pathname, search } = new URL(link.getAttribute("href"), location);
    if (pathname + search === here()) return;
    airflow.history.pushState(airflow.history.state, "", airflowsAddress().entry + pathname + search);
    followAirflow();
  }
}

function showTimesInAirflowsZone() {
  const timeZone = JSON.parse(localStorage.getItem("timezone")) ?? undefined;
  const iso = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  const zone = new Intl.DateTimeFormat("en", { timeZone, timeZoneName: "short" });
  for (const element of document.querySelectorAll("[datetime]")) {
    const moment = new Date(element.getAttribute("datetime"));
    const { before = "", after = "" } = element.dataset;
    element.textContent = `${before}${iso.format(moment)} ${zone.formatToParts(moment).at(-1).value}${after}`;
  }
}

async function copy(button) {
  const code = button.previousElementSibling;
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(code.textContent);
  } else {
    // Plain HTTP has no clipboard API.
    getSelection().selectAllChildren(code);
    document.execCommand("copy");
    getSelection().removeAllRanges();
  }
  button.textContent = "Copied";
}

function warn(reason) {
  const banner = document.getElementById("outdated");
  banner.hidden = !reason;
  banner.textContent = reason ? `What you see may be out of date: ${reason}` : "";
}

// Returns a function that finds the same control in the fresh content, where rows may have moved.
function rememberFocus() {
  const kind = (element) => [element.closest("[data-key]")?.dataset.key, element.tagName, element.className].join();
  const focused = document.activeElement;
  const wanted = focused.matches(FOCUSABLE) && kind(focused);
  const alike = () => [...document.querySelectorAll(FOCUSABLE)].filter((element) => kind(element) === wanted);
  const position = alike().indexOf(focused);
  return () => alike()[position];
}

function replaceContent(fresh) {
  const findFocus = rememberFocus();
  const scrolled = [...document.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  for (const part of document.querySelectorAll("[data-live]")) part.replaceWith(fresh.getElementById(part.id));
  document.title = fresh.title;
  document.querySelectorAll(".scroll").forEach((table, index) => (table.scrollLeft = scrolled[index] ?? 0));
  findFocus()?.focus({ preventScroll: true });
  showTimesInAirflowsZone();
}

let timer;
let latestRequest = 0;
let isAskedFor = false; // a person has changed a filter, and waits to see it

function refreshIn(milliseconds) {
  clearTimeout(timer);
  timer = setTimeout(refresh, milliseconds);
}

async function refresh() {
  if (document.hidden) return; // it starts again when the tab is shown
  if (!(isAskedFor || document.querySelector("main[data-live]"))) return;
  const request = ++latestRequest;
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => null);
  const fresh = new DOMParser().parseFromString((await response?.text().catch(() => "")) ?? "", "text/html");
  if (request !== latestRequest) return;
  refreshIn(REFRESH_MS);
  if ([401, 403].includes(response?.status)) return warn("your login has ended. Reload the page to log in.");
  const parts = [...document.querySelectorAll("[data-live]")];
  if (!parts.every((part) => fresh.getElementById(part.id))) return warn("Airflow does not answer. Trying again.");
  if (!(isAskedFor || getSelection().isCollapsed)) return warn("it is held still while text is selected.");
  isAskedFor = false;
  warn(null);
  replaceContent(fresh);
}

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  shareAddress();
  document.getElementById("start")?.toggleAttribute("disabled", true); // until the page says what it would now do
  isAskedFor = true;
  latestRequest++;
  refreshIn(200);
}

// Airflow's own API checks the user's rights, and writes its audit log.
async function callAirflow({ method, address, body }) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address, options).catch(() => null);
  if (!response) throw new Error("Airflow does not answer. It is safe to press again.");
  if (response.ok || response.status === 409) return; // the run's id is fixed, so a second press finds the first's run
  const { detail = response.statusText } = await response.json().catch(() => ({}));
  throw new Error(`Airflow refused (${response.status}): ${typeof detail === "string" ? detail : JSON.stringify(detail)}`);
}

async function start(button) {
  const refusal = document.getElementById("refusal");
  const started = document.getElementById("started");
  const fields = document.querySelector("#filters fieldset");
  fields?.toggleAttribute("disabled", true);
  refusal.hidden = true;
  try {
    for (const call of JSON.parse(button.dataset.calls)) await callAirflow(call);
  } catch (error) {
    refusal.textContent = error.message;
    refusal.hidden = false;
    return;
  }
  button.parentElement.hidden = true;
  started.hidden = false;
  started.querySelector("a").focus();
}

followTheme();
joinAirflow();

document.addEventListener("DOMContentLoaded", () => {
  refreshIn(REFRESH_MS);
  const form = document.getElementById("filters");
  for (const type of ["input", "submit"]) {
    form?.addEventListener(type, (event) => {
      event.preventDefault();
      applyFilters(form);
    });
  }
  showTimesInAirflowsZone();
  // The next Tab goes on from here, and not from the top of Airflow's menu.
  if (airflow) document.querySelector("header").focus({ preventScroll: true });
});
document.addEventListener("visibilitychange", () => refreshIn(0));
document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href], button");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (target.matches("[data-copy]")) return copy(target);
  if (target.matches("#start")) return start(target);
  if (target.matches("[data-state]")) {
    event.preventDefault();
    const form = document.getElementById("filters");
    form.elements.state.value = target.dataset.state;
    applyFilters(form);
  } else if (airflowsAddress().entry && target.matches("a")) {
    event.preventDefault();
    openLink(target);
  }
});
