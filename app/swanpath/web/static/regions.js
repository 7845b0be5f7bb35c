// Replaces a part of the page, without losing the place of someone who uses keys or a reader.

export function parse(html) {
  return new DOMParser().parseFromString(html, "text/html");
}

export function announce(text) {
  const announcer = document.getElementById("announcer");
  if (announcer.textContent !== text) announcer.textContent = text;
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
    if (same?.type === "text") same.value = focused.value;
    if (same) same.focus({ preventScroll: true });
    else fresh.querySelector("[data-refocus]")?.focus();
  }
  const news = [...fresh.querySelectorAll("[data-announce]")].at(-1);
  if (news) announce(news.textContent.replace(/\s+/g, " ").trim());
}
