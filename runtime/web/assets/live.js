// Keeps a page current: after each change it is asked for again, and what differs is patched in.

import { morph } from "./morph.js";

/** Ages and silences change with no event. */
const TICK = 5000;

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));
const [clock, date] = [{ timeStyle: "medium", hourCycle: "h23" }, { dateStyle: "medium", timeStyle: "medium" }].map(
  (style) => new Intl.DateTimeFormat(undefined, /** @type {Intl.DateTimeFormatOptions} */ (style)),
);

/** @type {EventSource | undefined} */
let source;
let isStale = false;
let isReading = false;

/** @param {string} text */
function warn(text) {
  trouble.textContent = text;
  trouble.hidden = !text;
}

/** @param {Element} root */
function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    if (time.hasAttribute("data-clock")) time.textContent = clock.format(new Date(time.dateTime));
    else time.title = date.format(new Date(time.dateTime));
  }
}

/** @param {Element} log */
const isScrolledToEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 40;

async function read() {
  const kept = main.querySelector("[data-costly]")?.id ?? "";
  const reply = await fetch(location.href, { headers: { "x-proctor-kept": kept } });
  if (reply.status === 401) return location.assign("/sign-in");
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const fresh = page.querySelector("main");
  if (!reply.ok || !fresh) return warn(page.getElementById("problem")?.textContent ?? `HTTP ${reply.status}`);

  const log = main.querySelector("[data-follow]");
  const isAtEnd = !log || isScrolledToEnd(log);
  // Someone who has scrolled up is reading, and keeps the lines that they have.
  log?.toggleAttribute("data-keep", !isAtEnd);
  const focused = document.activeElement?.id;
  localize(fresh);
  morph(main, fresh);
  if (focused && document.activeElement === document.body) document.getElementById(focused)?.focus();
  if (isAtEnd) follow();
  document.title = page.title;
  warn("");
}

function follow() {
  const log = main.querySelector("[data-follow]");
  log?.scrollTo(0, log.scrollHeight);
}

/** One read at a time, and under a stream of changes no more than half of the time. */
export async function refresh() {
  isStale = "live" in main.dataset;
  if (isReading) return;
  isReading = true;
  for (let pause = 0; isStale; ) {
    if (pause) await new Promise((resolve) => setTimeout(resolve, pause));
    const started = performance.now();
    isStale = false;
    await read().catch(() => warn("The supervisor does not answer, so this page may be out of date. If it has stopped, run `proctor ui`."));
    pause = performance.now() - started;
  }
  isReading = false;
}

/** A browser allows a host few connections, so a hidden tab gives its own up. */
function listen() {
  source?.close();
  if (document.hidden || !main.dataset.live) return;
  source = new EventSource(main.dataset.live);
  source.onmessage = source.onerror = refresh;
}

export function stayLive() {
  localize(main);
  follow();
  listen();
  document.addEventListener("visibilitychange", listen);
  document.addEventListener("resume", listen);
  main.addEventListener("scroll", ({ target }) => target instanceof Element && target.hasAttribute("data-keep") && isScrolledToEnd(target) && refresh(), true);
  addEventListener("pageshow", (event) => event.persisted && listen());
  addEventListener("pagehide", () => source?.close());
  setInterval(() => {
    if (source?.readyState === EventSource.CLOSED) listen();
    if (!document.hidden) refresh();
  }, TICK);
}
