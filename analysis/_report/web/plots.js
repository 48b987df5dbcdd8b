// One look for every plot, and the files that each can be saved as.

const [ORANGE, BLUE, RED, INK, GREY] = ["#E69F00", "#0072B2", "#D55E00", "#222222", "#9A9A9A"];
const CATEGORIES = ["#009E73", "#CC79A7", INK, "#56B4E9", RED, "#8C6D31", "#7F7F7F"];  // Orange and blue mean raw and whitened.
const VIRIDIS = ["#bddf26", "#5ec962", "#21a585", "#2c728e", "#414487", "#440154"];
const MARGIN = { l: 60, r: 10, t: 30, b: 48 };

/** Plotly reads a little HTML in its labels. */
const literal = text => text.replace(/[&<>]/g, character => `&#${character.charCodeAt(0)};`);

/** A plot with its links to save it. `draw` takes the function that gives its CSV's rows, and a caption for its images. */
function chart(name, label, size = "") {
  const area = element("div", { id: `plot-${name}`, className: `plot ${size}`, role: "img", ariaLabel: label });
  const handlers = {};
  let shown = null;
  const saves = { PNG: () => saveImage(area, name, "png", shown.caption), SVG: () => saveImage(area, name, "svg", shown.caption), CSV: () => saveCsv(name, shown.rows()) };
  const links = Object.entries(saves).map(([text, onclick]) => button(`save-${name}-${text}`, text, onclick, { className: "link" }));
  const draw = async ({ traces, layout, rows, caption }) => {
    const whole = {
      margin: MARGIN, hovermode: "closest", dragmode: false, font: { family: "system-ui, sans-serif", size: 12 },
      showlegend: traces.some(trace => trace.name), ...layout,
      legend: { orientation: "h", traceorder: "normal", x: 0, yref: "container", y: 1, yanchor: "top", itemclick: false, itemdoubleclick: false, ...layout.legend },
    };
    if (layout.height) area.style.height = `${layout.height}px`;
    await Plotly.react(area, traces.map(trace => ({ showlegend: Boolean(trace.name), ...trace })), whole, { displayModeBar: false, responsive: true });
    if (!shown) for (const [event, handler] of Object.entries(handlers)) area.on(`plotly_${event}`, handler);
    shown = { rows, caption };
  };
  const node = element("figure", {}, area, element("figcaption", {}, element("span", { className: "saving" }, "Save as", links)));
  return { node, area, draw, handlers };
}

async function saveImage(area, name, format, caption) {
  const width = area.clientWidth, lines = caption.match(new RegExp(`\\S.{0,${Math.floor(width / 7)}}(?=\\s|$)|\\S+`, "g")), more = 16 * lines.length + 12;
  const height = area.clientHeight + more, text = lines.map(literal).join("<br>");
  const title = { text, font: { size: 11 }, x: 0.01, y: (more - 8) / height, yanchor: "top" };
  const layout = { ...area.layout, height, title, margin: { ...area.layout.margin, b: area.layout.margin.b + more } };
  const url = await Plotly.toImage({ data: area.data, layout }, { format, width, height, scale: format === "png" ? 2 : 1, imageDataOnly: true });
  save(`${name}.${format}`, format === "png" ? Uint8Array.from(atob(url), c => c.charCodeAt(0)) : url, `image/${format === "png" ? "png" : "svg+xml"}`);
}

const axisOf = ({ title, ...rest }) => ({ title: { text: literal(title ?? ""), standoff: 6 }, zeroline: false, gridcolor: "#eee", ...rest });
const axesOf = (x, y) => ({ xaxis: axisOf(x), yaxis: axisOf(y) });

/** A line, in its interval. */
function banded(x, [middle, low, high], color, name) {
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const line = { x, y: middle, name, mode: x.length > 1 ? "lines" : "markers", line: { color } };
  return [{ ...edge, y: low }, { ...edge, y: high, fill: "tonexty", fillcolor: `${color}33` }, line];
}

/** The range of some values, with a little room. */
function rangeOf(values) {
  let low = Infinity, high = -Infinity;
  for (const value of values.filter(isNumber)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  const room = 0.05 * (high - low) || 0.05;
  return low <= high ? [low - room, high + room] : [0, 1];
}
