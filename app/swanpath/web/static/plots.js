// Draws the figures that the server put into the page.

const NARROW_PIXELS = 560;
const CONFIG = { displayModeBar: false, showTips: false };

export function drawPlots() {
  for (const plot of document.querySelectorAll(".plot")) {
    const width = plot.clientWidth;
    if (plot.dataset.width === String(width)) continue;
    plot.dataset.width = width;
    const figure = JSON.parse(plot.dataset.figure);
    const layout = { ...figure.layout, ...(width < NARROW_PIXELS ? figure.narrow : {}), width };
    plot.style.height = `${layout.height}px`;
    Plotly.newPlot(plot, figure.data, layout, CONFIG);
  }
}

let timer;
addEventListener("resize", () => {
  clearTimeout(timer);
  timer = setTimeout(drawPlots, 100);
});
