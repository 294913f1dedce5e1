// The study page: its viewer, the form to sign, and a warning when the study changes meanwhile.

import { every, isCommand, poll, say, settle } from "./console.js";
import { Viewer } from "./viewer.js";

const REFERRALS = ["none", "routine", "review", "urgent"];

const aside = document.querySelector("aside");
const form = document.querySelector("#sign");
const panes = document.querySelector(".panes");
const viewer = panes && new Viewer(panes);
const clinical = document.querySelector("#clinical");

settle(document.querySelectorAll(".actions button"), viewer?.opened);
clinical?.addEventListener("toggle", () => {
  if (!clinical.open) return;
  clinical.scrollIntoView();
  clinical.querySelector("input").focus();
});
document.querySelector(".timeline [aria-current]")?.scrollIntoView({ inline: "center" });

every(3, async () => {
  const now = await (await poll(aside.dataset.poll)).json();
  document.querySelector("#stale").hidden = Object.entries(JSON.parse(aside.dataset.state)).every(([key, value]) => now[key] === value);
});

/** The referral follows the grades. One that the grades never explained, such as another abnormality's, stays. */
function followGrades(eye) {
  const implied = () => Math.max(0, ...[...eye.querySelectorAll(".scale :checked")].map((one) => REFERRALS.indexOf(one.dataset.referral)));
  const given = REFERRALS.indexOf(eye.querySelector(".referral :checked")?.value);
  let floor = given > implied() && !eye.querySelector("[data-required]:not(:has(:checked))") ? given : 0;
  eye.addEventListener("change", ({ target }) => {
    if (target.closest(".referral")) floor = REFERRALS.indexOf(target.value) > implied() ? REFERRALS.indexOf(target.value) : 0;
    else eye.querySelector(`.referral [value=${REFERRALS[Math.max(implied(), floor)]}]`).checked = true;
  });
  eye.querySelector(".normal")?.addEventListener("click", () => {
    for (const scale of eye.querySelectorAll("[data-required]:not(:has(:checked))")) scale.querySelector("input").click();
  });
}

function sign(agreeing) {
  const button = form.querySelector("button");
  const open = document.querySelector("[data-required]:not(:has(:checked))");
  if (button.disabled) return;
  if (open) {
    open.querySelector("input").focus();
    say(`Choose a grade first: ${open.querySelector("legend").textContent}.`);
  } else if (agreeing && !form.classList.contains("agreeing")) {
    say("These are not the node's grades. Press S to sign them.");
  } else {
    button.click();
  }
}

if (form) {
  const showAgreement = () => {
    const changed = [...form.elements].some((one) => one.type === "radio" && one.checked !== one.defaultChecked);
    form.classList.toggle("agreeing", "agree" in form.dataset && !changed);
  };
  document.querySelectorAll(".eye").forEach(followGrades);
  aside.addEventListener("change", showAgreement);
  showAgreement();
  document.addEventListener("keydown", (event) => {
    if (!isCommand(event) || event.repeat) return;
    const key = event.key.toLowerCase();
    if (key === "a" || key === "s") sign(key === "a");
    if (key === "0") event.target.closest(".eye")?.querySelector(".normal")?.click();
    const scale = { 1: "R", 2: "L" }[key] && document.querySelector(`.eye[data-side=${key === "1" ? "R" : "L"}] .scale`);
    (scale?.querySelector(":checked") ?? scale?.querySelector("input"))?.focus();
  });
}
