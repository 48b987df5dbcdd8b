// One look for every plot.

const COLOURS = ["#E69F00", "#0072B2", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#222222"];
const GREY = "#9A9A9A";
const VIRIDIS = ["#bddf26", "#5ec962", "#21a585", "#2c728e", "#414487", "#440154"];

/** Plotly reads a little HTML in its labels. */
const literal = text => text.replace(/[&<>]/g, character => `&#${character.charCodeAt(0)};`);

const plotNode = (name, label, size = "") =>
  element("div", { id: `plot-${name}`, className: `plot ${size}`, role: "img", ariaLabel: label });

function plot(node, traces, x, y, layout = {}) {
  const axis = ({ title, ...rest }) => ({
    title: { text: literal(title) }, automargin: true, zeroline: false, gridcolor: "#eee", ...rest,
  });
  // The margins fit the usual labels, since Plotly draws everything again if it has to widen them.
  const whole = {
    xaxis: axis(x), yaxis: axis(y), margin: { l: 64, r: 10, t: 30, b: 54 }, hovermode: "closest", dragmode: false,
    font: { family: "system-ui, sans-serif", size: 12 }, showlegend: traces.some(trace => trace.name), ...layout,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false, ...layout.legend },
  };
  const named = traces.map(trace => ({ showlegend: Boolean(trace.name), ...trace }));
  return Plotly.react(node, named, whole, { displayModeBar: false, responsive: true });
}

/** A line, in its interval. */
function banded(x, [middle, low, high], color, name) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const line = { x, y: middle, name, mode: x.length > 1 ? "lines" : "markers", line: { color } };
  return [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: `${color}33` }, line];
}
