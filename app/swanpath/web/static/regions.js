// Replaces a part of the page, without losing the place of someone who uses keys or a reader.

export function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

export function announce(text) {
  const announcer = document.getElementById("announcer");
  if (announcer.textContent !== text) announcer.textContent = text;
}

// A click needs the same element under its press and its release, so nothing is replaced between.
let pressed = false;
const waiting = [];

function release() {
  pressed = false;
  // The click comes after the release.
  setTimeout(() => pressed || waiting.splice(0).forEach((resume) => resume()), 50);
}

addEventListener("pointerdown", (event) => (pressed = isClickable(event)), true);
addEventListener("keydown", (event) => event.key === " " && (pressed = isClickable(event)), true);
for (const name of ["pointerup", "pointercancel", "keyup", "contextmenu", "dragend"]) {
  addEventListener(name, release, true);
}
addEventListener("blur", release);

function isClickable(event) {
  return Boolean(event.target.closest?.("a, button, summary, label.tick"));
}

export function released() {
  return pressed ? new Promise((resume) => waiting.push(resume)) : Promise.resolve();
}

export function swap(region, fresh) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  const opened = [...region.querySelectorAll("details[id][open]")].map((details) => details.id);
  const plots = [...region.querySelectorAll(".plot")];
  // Until they are drawn, the new plots keep the room of the old, so that the page stays put.
  fresh.querySelectorAll(".plot").forEach((plot, place) => {
    plot.dataset.room = plots[place]?.offsetHeight ?? 0;
  });
  for (const plot of plots) Plotly.purge(plot);
  const { scrollX, scrollY } = window;
  region.replaceWith(fresh);
  for (const plot of fresh.querySelectorAll(".plot")) plot.style.height = `${plot.dataset.room}px`;
  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  scrollTo(scrollX, scrollY);
  if (focused) {
    const same = focused.id && document.getElementById(focused.id);
    // What was typed while the answer was on its way.
    if (same?.type === "text") {
      same.value = focused.value;
      same.setSelectionRange(focused.selectionStart, focused.selectionEnd);
    }
    if (same) same.focus({ preventScroll: true });
    else fresh.querySelector("[data-refocus]")?.focus();
  }
  const news = [...fresh.querySelectorAll("[data-announce]")].at(-1);
  if (news) announce(news.textContent.replace(/\s+/g, " ").trim());
}
