// Draws each figure that the server describes, in the page's own colours.

const dark = matchMedia("(prefers-color-scheme: dark)");
const LINES = {
  light: ["#2f4bc4", "#c77700", "#17865a", "#b8388f", "#0b87a8", "#6b6f7a"],
  dark: ["#9db0ff", "#f5c166", "#74d69c", "#f09ad6", "#6fd0ea", "#a0a6b4"],
};
const LONG_NAME = 20; // characters; with such a name, the legend takes a row for each line

function draw() {
  for (const caption of document.querySelectorAll("[data-figure]")) {
    const chart = caption.nextElementSibling;
    const drawn = dark.matches + caption.dataset.figure;
    if (chart.drawn === drawn) continue;
    chart.drawn = drawn;
    if (!caption.dataset.figure) {
      Plotly.purge(chart);
      continue;
    }
    const { data, layout } = JSON.parse(caption.dataset.figure);
    const card = getComputedStyle(chart.parentElement);
    const color = getComputedStyle(caption.querySelector(".muted")).color;
    Object.assign(layout.yaxis, { gridcolor: card.borderTopColor, zerolinecolor: card.borderTopColor, fixedrange: true });
    Object.assign(layout.xaxis, { fixedrange: true, nticks: 7 });
    Object.assign(layout, {
      font: { family: card.fontFamily, size: 12, color },
      colorway: LINES[dark.matches ? "dark" : "light"],
      paper_bgcolor: card.backgroundColor,
      plot_bgcolor: card.backgroundColor,
      uirevision: "kept",
      dragmode: false, // or a finger on a chart could not scroll the page
    });
    chart.classList.toggle("long-legend", data.length > 3 && data.some((line) => line.name?.length > LONG_NAME));
    Plotly.react(chart, data, layout, { displayModeBar: false, responsive: true });
    chart.removeAllListeners("plotly_click");
    chart.on("plotly_click", ({ points: [point] }) => location.assign(`${layout.meta[point.pointIndex]}&${point.data.meta}`));
  }
}

draw();
dark.addEventListener("change", draw);
document.addEventListener("htmx:afterRequest", draw);
