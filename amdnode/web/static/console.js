// What every page does: actions, keys, parts that keep themselves current, and the idle time-out.

const BACKGROUND = { "X-Amdnode-Background": "1" };
const SESSION_SECONDS = 15;
const SETTLE_MS = 700;
const message = document.querySelector("#message");

export function say(text, good = false) {
  Object.assign(message, { textContent: text, className: good ? "good" : "alarm", hidden: !text });
}

/** Fetches, and throws the server's own sentence if it refuses. */
export async function ask(address, options = {}) {
  const headers = { Accept: "application/json", ...options.headers };
  const response = await fetch(address, { ...options, headers }).catch(() => {
    throw new Error("The node does not answer.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw Object.assign(new Error(problem.detail ?? `The node answered ${response.status}.`), { status: response.status });
}

/** A request that the page makes by itself. It does not count as the user's activity. */
export const poll = (address) => ask(address, { headers: BACKGROUND, signal: AbortSignal.timeout(10_000) });

/** Repeats the work for as long as the page is open. When the session has ended, it leaves for the login page. */
export function every(seconds, work, onFailure = () => {}) {
  setTimeout(async () => {
    try {
      await work();
    } catch (error) {
      if (error.status === 401) return logInAgain();
      onFailure(error);
    }
    every(seconds, work, onFailure);
  }, 1000 * seconds);
}

function logInAgain() {
  location.replace(`/login?${new URLSearchParams({ next: location.pathname + location.search })}`);
}

/** Whether a key press is meant as a command: it is not typed into a field, nor one of the browser's own. */
export function isCommand(event) {
  const typing = event.target.matches("textarea, input:not([type=radio], [type=checkbox], [type=range])");
  return !(typing || event.ctrlKey || event.metaKey || event.altKey);
}

/** The second half of a double click or key press must not land on the page that the first half opened. */
export async function settle(buttons, ready) {
  for (const button of buttons) button.disabled = true;
  await ready;
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MS);
}
settle(document.querySelectorAll("[data-settles]"));

// An action is sent by script, so that a refusal leaves the form as it was filled in.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!("action" in form.dataset)) return;
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  say("");
  try {
    const body = new URLSearchParams(new FormData(form));
    const answer = await (await ask(form.getAttribute("action"), { method: "POST", body })).json();
    if (form.dataset.action === "row") return flipRow(form);
    if (answer.location) return location.assign(answer.location);
    say(answer.message, answer.good);
  } catch (error) {
    say(error.message);
  }
  button.disabled = false;
});

/** Acknowledge and Undo each enable the other, and nothing moves. */
function flipRow(used) {
  const row = used.closest("tr");
  const [acknowledge, undo] = row.querySelectorAll("button");
  const done = row.classList.toggle("done");
  [acknowledge.disabled, undo.disabled] = [done, !done];
  row.querySelector("a").focus();
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    say("");
    document.activeElement.blur();
  }
  if (!isCommand(event)) return;
  const key = event.key.toLowerCase();
  const rows = [...document.querySelectorAll(".cases .patient")];
  if (key === "/") {
    document.querySelector("[type=search]")?.focus();
  } else if (rows.length && ["j", "k"].includes(key)) {
    const place = rows.findIndex((link) => link.closest("tr").contains(document.activeElement));
    rows[Math.max(place + (key === "j" ? 1 : -1), 0)]?.focus();
  } else {
    const control = document.querySelector(`[data-key="${CSS.escape(key)}"]:not([hidden])`);
    if (!control || event.repeat) return;
    control.click();
  }
  event.preventDefault();
});
message.addEventListener("click", () => say(""));

const live = document.querySelector("[data-live]");
if (live) {
  let shown = live.innerHTML;
  let cutOff = false;
  const refresh = async () => {
    const page = new DOMParser().parseFromString(await (await poll(location.href)).text(), "text/html");
    const fresh = page.querySelector("[data-live]");
    if (cutOff) say("");
    cutOff = false;
    // A button must not move while someone is about to press it.
    if (fresh.innerHTML === shown || live.querySelector("button:is(:hover, :focus-visible)")) return;
    shown = fresh.innerHTML;
    live.replaceChildren(...fresh.childNodes);
  };
  every(Number(live.dataset.live), refresh, (error) => {
    cutOff = true;
    say(`This page is out of date. ${error.message}`);
  });
}

const newer = document.querySelector("#newer");
if (newer) {
  every(10, async () => {
    const { newest } = await (await poll("/list/state")).json();
    newer.hidden = newest <= Number(newer.dataset.newest);
  });
}

// Looking at an image asks nothing of the node, so the page tells it that someone is still here.
let active = false;
for (const name of ["pointerdown", "keydown", "wheel"]) {
  addEventListener(name, () => (active = true), { passive: true, capture: true });
}
every(SESSION_SECONDS, () => {
  const request = active ? ask : poll;
  active = false;
  return request("/session");
});
// The browser's Back button must not bring a patient back after a logout.
addEventListener("pageshow", (event) => event.persisted && location.reload());
