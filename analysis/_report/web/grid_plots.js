// The grid's three plots. Each takes a view of the grid, and gives what `chart` draws and a sentence on how to read it.

const MOST_PANELS = 30, MOST_BANDS = 24, PANEL_WIDTH = 210;

function colourOf(axis, value) {
  if (!axis) return INK;
  const place = axis.values.indexOf(value), { length } = axis.values;
  if (place < 0) return GREY;
  if (axis.name === "whiten" && length <= 2) return value === "none" ? ORANGE : BLUE;
  if (length > 3 && axis.values.every(each => !isNaN(each))) return VIRIDIS[Math.round((1 - place / (length - 1)) * (VIRIDIS.length - 1))];
  return CATEGORIES[place % CATEGORIES.length];
}

/** Groups items by their condition's value on an axis, in the axis's order. With no axis there is one group. */
function byValue(items, axis, conditionOf) {
  if (!axis) return [["", items]];
  const groups = groupBy(items, item => valueOf(conditionOf(item), axis));
  return [...axis.values, ""].filter(value => groups.has(value)).map(value => [value, groups.get(value)]);
}

/** Lays out a panel for each value of `col` and `row`, all on the same scales. `tracesOf` draws one panel's items. */
function inPanels({ col, row, width }, items, conditionOf, x, y, tracesOf) {
  const cols = byValue(items, col, conditionOf).map(([value]) => value);
  const panels = byValue(items, row, conditionOf).flatMap(([rowValue, own]) => cols.map(colValue => ({
    title: [col && settingOf(col, colValue), row && settingOf(row, rowValue)].filter(Boolean),
    items: own.filter(item => !col || valueOf(conditionOf(item), col) === colValue),
  })));
  if (!panels.length) panels.push({ title: [], items: [] });
  if (panels.length > MOST_PANELS) return { traces: [], layout: {}, refusal: `That would be ${panels.length} panels, and ${MOST_PANELS} is the most. Filter, or choose other settings for them.` };
  const across = Math.max(1, Math.min(cols.length, Math.max(2, Math.floor(width / PANEL_WIDTH)))), down = Math.ceil(panels.length / across);
  const narrow = width / across < PANEL_WIDTH, above = col && row && narrow ? 36 : col || row ? 22 : 0;
  const tall = Math.min(width, Math.max(170, 400 / down)), inner = down * (tall + above), gap = 14 / width;
  const layout = { height: inner + MARGIN.t + MARGIN.b, annotations: [] }, named = new Set();
  const traces = panels.flatMap(({ title, items: own }, i) => {
    const n = i ? i + 1 : "", [c, r] = [i % across, Math.floor(i / across)], [left, bottom] = [c === 0, i + across >= panels.length];
    const [xs, ys] = [[c / across + gap, (c + 1) / across - gap], [1 - (r + 1) / down + 4 / inner, 1 - r / down - above / inner]];
    const shown = (axis, edge) => axisOf({ ...axis, fixedrange: true, ...(edge ? {} : { title: "", showticklabels: false }) });
    layout[`xaxis${n}`] = { ...shown(x, bottom), domain: xs, anchor: `y${n}` };
    layout[`yaxis${n}`] = { ...shown(y, left), domain: ys, anchor: `x${n}` };
    const text = title.map(literal).join(narrow ? "<br>" : ", ");
    if (text) layout.annotations.push({ text, x: meanOf(xs), y: ys[1], xref: "paper", yref: "paper", xanchor: "center", yanchor: "bottom", showarrow: false });
    return [...tracesOf(own), { x: [], y: [] }].map(trace => {
      const showlegend = Boolean(trace.name) && !named.has(trace.name);
      named.add(trace.name);
      return { ...trace, showlegend, xaxis: `x${n}`, yaxis: `y${n}` };
    }).filter((trace, t) => !t || trace.x.length);
  });
  return { traces, layout };
}

const hoverName = condition => literal(condition.name).replaceAll(" ", "<br>") + (condition.caveat ? `<br><b>${condition.caveat}</b>` : "");
const legendName = (axis, value) => axis && literal(settingOf(axis, value));
const categories = axis => ({ title: axis.name, tickvals: axis.values.map((_, i) => i), ticktext: axis.values.map(literal), showgrid: false, range: [-0.5, axis.values.length - 0.5] });
const resultTitle = ({ result, accuracy }) => (result === "kappa" ? `κ at accuracy ${accuracy}` : RESULTS[result]);

/** The lines of one colour are one trace, since Plotly's time grows with the traces. */
function curvesPlot(view) {
  const { study, colour, chosen } = view, shown = view.conditions.filter(c => c.curve.length);
  const points = shown.flatMap(c => c.curve), banding = shown.length <= MOST_BANDS;
  const joined = (own, of) => own.flatMap(c => [...c.curve.map(point => of(point, c)), null]);
  const lines = (own, line, name) => ({
    x: joined(own, point => point.accuracy), y: joined(own, point => point.kappa[0]), customdata: joined(own, (_, c) => c.id), mode: "lines", line, name,
    text: own.flatMap(c => Array(c.curve.length + 1).fill(hoverName(c))), hovertemplate: "%{text}<br><b>κ %{y:.3f} at accuracy %{x:.3f}</b><extra></extra>",
  });
  const bands = (own, color) => {
    const outlines = own.map(c => c.curve.filter(point => hasBounds(point.kappa))).map(curve =>
      [...curve.map(point => [point.accuracy, point.kappa[1]]), ...curve.map(point => [point.accuracy, point.kappa[2]]).reverse(), [null, null]]).flat();
    return { x: outlines.map(p => p[0]), y: outlines.map(p => p[1]), mode: "lines", line: { width: 0 }, fill: "toself", fillcolor: `${color}26`, hoverinfo: "skip" };
  };
  const x = { title: "Training accuracy", range: rangeOf(points.map(point => point.accuracy)) };
  const y = { title: "κ", range: rangeOf([0, ...points.map(point => point.kappa[0])]) };
  const drawn = inPanels(view, shown, c => c, x, y, own => [
    ...byValue(own, colour, c => c).flatMap(([value, alike]) => {
      const color = colourOf(colour, value), line = { color, width: banding ? 1.8 : 1 }, name = legendName(colour, value);
      const [sound, unsound] = [alike.filter(c => !c.caveat), alike.filter(c => c.caveat)];
      return [bands(banding ? alike : [], color), lines(sound, line, name), lines(unsound, { ...line, dash: "dot" }, name)];
    }),
    lines(own.filter(c => c === chosen), { color: RED, width: 3.5 }),
  ].filter(trace => trace.x.length));
  const reading = [
    `A line is one condition's κ as it trains, ${banding ? "in its 95% interval" : `with no interval until there are ${MOST_BANDS} lines or fewer`}.`,
    shown.some(c => c.caveat) && "A dotted one is weak or unstable.",
  ];
  return { ...drawn, shown, reading, rows: () => curveRows(study, shown) };
}

/** Sets of points that share a place beside each value of x, and the lines that join them. */
function chainsOf({ study, conditions, result, accuracy, x, pairs }) {
  const point = condition => ({ condition, value: resultOf(condition, result, accuracy) });
  if (pairs) {
    const points = ({ ends, levels }) => ends.map((condition, end) => (result === "kappa" ? { condition, value: levels[end] } : point(condition)));
    return pairs.map(pair => ({ points: points(pair), lines: [[0, 1]], span: pair.span }));
  }
  const kept = new Set(conditions.filter(c => valueOf(c, x) !== "")), own = study.pairs.filter(pair => pair.axis === x);
  const paired = new Set(own.flatMap(pair => pair.ends)), ordered = x.values.every(value => !isNaN(value));
  const groups = [...groupBy(own, pair => pair.ends[0])].map(([baseline, its]) => [baseline, ...its.map(pair => pair.ends[1])]);
  return [...groups, ...[...kept].filter(c => !paired.has(c)).map(c => [c])].map(group => {
    const members = group.filter(c => kept.has(c)).sort((a, b) => x.values.indexOf(valueOf(a, x)) - x.values.indexOf(valueOf(b, x)));
    // Numbers are joined in order, and choices to their baseline.
    const lines = members.slice(1).map((_, i) => [ordered ? i : 0, i + 1]);
    return { points: members.map(point), lines: ordered || members[0] === group[0] ? lines : [] };
  }).filter(chain => chain.points.length);
}

function pointsPlot(view) {
  const { study, colour, chosen, pairs, result } = view, chains = chainsOf(view).filter(chain => chain.points.some(p => isNumber(p.value[0])));
  const points = chains.flatMap((chain, number) => chain.points.map(point => Object.assign(point, { chain, number }))).filter(p => isNumber(p.value[0]));
  const x = { ...view.x, values: view.x.values.filter(value => !pairs || points.some(p => valueOf(p.condition, view.x) === value)) };
  const byPairs = pairs && result === "kappa", y = { title: byPairs ? RESULTS.kappa : resultTitle(view), range: rangeOf(points.flatMap(p => p.value)) };
  const drawn = inPanels(view, points, p => p.condition, categories(x), y, own => {
    const here = [...new Set(own.map(p => p.chain))], spread = Math.min(0.5, 0.05 * (here.length - 1));
    const shifts = new Map(here.map((chain, i) => [chain, spread * (i / Math.max(1, here.length - 1) - 0.5)]));
    const places = new Map(own.map(p => [p, x.values.indexOf(valueOf(p.condition, x)) + shifts.get(p.chain)]));
    const segments = here.flatMap(chain => chain.lines.map(ends => ends.map(end => chain.points[end]))).filter(ends => ends.every(p => places.has(p)));
    const along = of => segments.flatMap(ends => [...ends.map(of), null]);
    const line = { color: own.length > 60 ? "#d5d5d5" : "#b5b5b5", width: 1 };
    return [
      { x: along(p => places.get(p)), y: along(p => p.value[0]), meta: along(p => p.condition.id), mode: "lines", line, hoverinfo: "skip" },
      ...byValue(own, colour, p => p.condition).map(([value, alike]) => {
        const color = colourOf(colour, value), reach = end => alike.map(p => (hasBounds(p.value) ? Math.abs(p.value[end] - p.value[0]) : 0));
        return {
          x: alike.map(p => places.get(p)), y: alike.map(p => p.value[0]), customdata: alike.map(p => p.condition.id), mode: "markers", name: legendName(colour, value),
          marker: { color, size: alike.map(p => (p.condition === chosen ? 15 : 7)), symbol: alike.map(p => (p.condition.caveat ? "circle-open" : "circle")), opacity: 1, line: { width: 0 } },
          error_y: { array: reach(2), arrayminus: reach(1), color: `${color}88`, thickness: 1, width: 0 },
          text: alike.map(p => `${hoverName(p.condition)}<br><b>${withInterval(p.value)}</b>`), hoverinfo: "text",
        };
      }),
    ];
  });
  const reading = [
    `A point is one condition, ${points.some(p => hasBounds(p.value)) ? "with its 95% interval" : "and these have no intervals"}.`,
    `A grey line joins a pair that differs in ${x.name} alone.`,
    byPairs && "κ is its mean over the accuracies that both reach.",
    points.some(p => p.condition.caveat) && "An open point is weak or unstable.",
  ];
  const about = p => (byPairs ? { pair: p.number + 1, accuracy_from: p.chain.span[0], accuracy_to: p.chain.span[1] } : result === "kappa" ? { at_accuracy: view.accuracy } : {});
  const once = byPairs ? points : [...new Map(points.map(p => [p.condition, p])).values()];
  const rows = () => once.map(p => ({ ...describe(study, p.condition), ...about(p), ...asColumns(result, p.value) }));
  return { ...drawn, shown: [...new Set(points.map(p => p.condition))], reading, rows };
}

function heatPlot(view) {
  const { x, down, col, row, result, accuracy } = view, number = c => resultOf(c, result, accuracy)[0];
  const shown = view.conditions.filter(c => !c.caveat && isNumber(number(c)) && valueOf(c, x) && valueOf(c, down));
  const cells = [], ends = [];
  const drawn = inPanels(view, shown, c => c, categories(x), categories(down), own => {
    const groups = down.values.map(b => x.values.map(a => own.filter(c => valueOf(c, x) === a && valueOf(c, down) === b)));
    const each = of => groups.map(line => line.map(group => (group.length ? of(group) : null)));
    const z = each(group => meanOf(group.map(number)));
    const hover = group => (group.length > 1 ? `The mean of ${group.length} conditions, from ${decimals(Math.min(...group.map(number)))} to ${decimals(Math.max(...group.map(number)))}`
      : `${hoverName(group[0])}<br><b>${withInterval(resultOf(group[0], result, accuracy))}</b>`);
    cells.push(...groups.flat().filter(group => group.length));
    ends.push(...z.flat().filter(isNumber));
    return [{
      type: "heatmap", x: x.values.map((_, i) => i), y: down.values.map((_, i) => i), z, coloraxis: "coloraxis", xgap: 2, ygap: 2, hoverongaps: false,
      text: z.map(line => line.map(value => (value === null ? "" : decimals(value)))), texttemplate: z.flat().length <= 150 ? "%{text}" : "", hovertext: each(hover), hoverinfo: "text",
    }];
  });
  const colorbar = { title: { text: resultTitle(view), side: "right" }, thickness: 12, outlinewidth: 0 };
  drawn.layout.coloraxis = { colorscale: "Viridis", colorbar, ...(ends.length ? { cmin: Math.min(...ends), cmax: Math.max(...ends) } : {}) };
  const most = Math.max(0, ...cells.map(group => group.length));
  const reading = [
    most > 1 ? `A cell is the mean of up to ${counted(most, "condition")} that differ in the other settings. Filter those for single conditions.` : "A cell is one condition.",
    view.conditions.some(c => c.caveat) && "Those that are weak or unstable are left out.",
  ];
  const rows = () => cells.map(group => ({
    ...Object.fromEntries([x, down, col, row].filter(Boolean).map(axis => [axis.name, valueOf(group[0], axis)])), ...(result === "kappa" ? { at_accuracy: accuracy } : {}),
    conditions: group.length, [result]: meanOf(group.map(number)), least: Math.min(...group.map(number)), most: Math.max(...group.map(number)),
  }));
  return { ...drawn, shown, reading, rows };
}
