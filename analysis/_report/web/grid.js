// The grid: one result against one setting, and the curves of the condition that is chosen.

const RESULTS = {
  loc: "LOC", fastest: "LOC, fastest 20%", test_loc: "LOC on test", forecast: "Forecast LOC",
  train_accuracy: "Training accuracy", test_accuracy: "Test accuracy",
};
const MOST_LISTED = 300;

function gridView(study, root) {
  const axes = study.axes.map(([name, values], place) => ({ name, values, place }));
  const named = name => axes.find(axis => axis.name === name);
  const options = axes.map(axis => [axis.name, axis.name]);
  const results = Object.entries(RESULTS).filter(([key]) => study.conditions.some(c => isNumber(c.results[key]?.[0])));
  const usual = named("lr") ?? axes[0];
  const menus = [
    menu("y", "Plot", results.length ? results : [["loc", RESULTS.loc]]),
    menu("x", "Against", options, usual.name),
    menu("colour", "Coloured by", [["", "nothing"], ...options], named("whiten")?.name ?? ""),
  ];
  const filters = axes.filter(axis => axis.values.length > 1).map(filterOf);
  const chart = plotNode("grid", "The grid's results. The table below has the same values.", "tall");
  const status = element("p", { className: "quiet", role: "status" });
  const details = element("div", { id: "details" }), list = element("div", { className: "scroll" });
  root.replaceChildren(
    element("div", { className: "controls" }, menus.map(each => each.node)),
    element("div", { className: "controls" }, filters.map(each => each.node)),
    chart, status, details, element("h3", {}, "The conditions"), list,
  );
  let listening = false, detailed = null;

  return async state => {
    const [y, x, colour] = menus.map(each => each.read(state));
    const tests = filters.map(each => each.read(state));
    const kept = study.conditions.filter(condition => tests.every(test => test(condition)));
    const chosen = study.conditions.find(condition => condition.id === state.get("condition"));
    const drawn = await drawGrid(chart, kept, y, named(x), named(colour), chosen);
    if (!listening) chart.on("plotly_click", event => event.points[0].customdata && go({ condition: event.points[0].customdata }));
    listening = true;
    status.textContent = `${counted(kept.length, "condition")} of ${study.conditions.length}, with ${counted(drawn, "point")} and their 95% intervals. ` +
      "Grey lines join conditions that differ in that setting alone, and an open point is weak or unstable. Choose one for its curves.";
    refill(list, conditionTable(kept.slice(0, MOST_LISTED), axes, results, chosen));
    if (kept.length > MOST_LISTED) list.append(element("p", {}, `These are the first ${MOST_LISTED}. Filter for the rest.`));
    if (chosen !== detailed) await showDetails(details, (detailed = chosen), study);
  };
}

/** A box for each value of an axis. The address lists the values that are left out. */
function filterOf(axis) {
  const key = `not.${axis.name}`;
  const onchange = () => go({ [key]: boxes.filter(box => !box.checked).map(box => box.value).join("|") || null });
  const boxes = axis.values.map(value => element("input", { type: "checkbox", name: key, value, onchange }));
  const node = element("fieldset", {}, element("legend", {}, axis.name), boxes.map(box => element("label", {}, box, box.value)));
  const read = state => {
    const out = new Set(state.get(key)?.split("|"));
    for (const box of boxes) box.checked = !out.has(box.value);
    return condition => !out.has(condition.at[axis.place]);
  };
  return { node, read };
}

async function drawGrid(node, conditions, result, axis, colour, chosen) {
  const shown = conditions.filter(c => isNumber(c.results[result]?.[0]) && c.at[axis.place] !== "");
  const chains = groupBy(shown, c => JSON.stringify(c.at.filter((_, place) => place !== axis.place)));
  const spread = Math.min(0.6, 0.08 * (chains.size - 1)), x = new Map(), lines = { x: [], y: [] };
  [...chains.values()].forEach((chain, i) => {
    const shift = spread * (i / Math.max(1, chains.size - 1) - 0.5);
    for (const c of chain) x.set(c, axis.values.indexOf(c.at[axis.place]) + shift);
    chain.sort((a, b) => x.get(a) - x.get(b));
    lines.x.push(...chain.map(c => x.get(c)), null);
    lines.y.push(...chain.map(c => c.results[result][0]), null);
  });
  const traces = [{ ...lines, mode: "lines", line: { color: shown.length > 60 ? "#e4e4e4" : "#c4c4c4", width: 1 }, hoverinfo: "skip" }];
  const groups = groupBy(shown, c => (colour ? c.at[colour.place] : ""));
  for (const [i, value] of [...(colour?.values ?? []), ""].entries()) {
    const own = groups.get(value), color = value || !colour ? COLOURS[(colour ? i : 1) % COLOURS.length] : GREY;
    if (!own) continue;
    const reach = end => own.map(({ results: { [result]: r } }) => Math.abs((r[end] ?? r[0]) - r[0]));
    traces.push({
      x: own.map(c => x.get(c)), y: own.map(c => c.results[result][0]), customdata: own.map(c => c.id), mode: "markers",
      name: colour && literal(value ? `${colour.name}=${value}` : `no ${colour.name}`),
      marker: { color, size: own.map(c => (c === chosen ? 15 : 8)), symbol: own.map(c => (c.caveat ? "circle-open" : "circle")), opacity: 1, line: { width: 0 } },
      error_y: { array: reach(2), arrayminus: reach(1), color: `${color}99`, thickness: 1, width: 0 },
      text: own.map(c => `${literal(c.name).replaceAll(" ", "<br>")}<br><b>${withInterval(c.results[result])}</b>, N=${c.n}`), hoverinfo: "text",
    });
  }
  const ticks = { tickvals: axis.values.map((_, i) => i), ticktext: axis.values.map(literal), showgrid: false };
  await plot(node, traces, { title: axis.name, ...ticks, range: [-0.5, axis.values.length - 0.5] }, { title: RESULTS[result] });
  return shown.length;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

function conditionTable(conditions, axes, results, chosen) {
  const number = (tag, text) => element(tag, { className: "n" }, text);
  const headings = ["Curves", ...axes.map(axis => axis.name)].map(text => element("th", {}, text));
  const rows = conditions.map(c => {
    const open = element("button", { id: `open-${c.id}`, className: "link", ariaLabel: `Show ${c.name}`, onclick: () => go({ condition: c.id }) }, "Show");
    const lost = `No result: ${c.counts.diverged} diverged, ${c.counts.failed} failed, ${c.counts.missing} missing`;
    const values = c.n === undefined ? [element("td", { colSpan: results.length + 1 }, lost)]
      : [`${c.n} ${c.caveat ?? ""}`.trim(), ...results.map(([key]) => withInterval(c.results[key]))].map(text => number("td", text));
    const settings = c.at.map(value => element("td", {}, value));
    return element("tr", { className: c === chosen ? "chosen" : "", title: c.id }, element("td", {}, c.n === undefined ? "" : open), settings, values);
  });
  return table([...headings, ...["N", ...results.map(([, text]) => text)].map(text => number("th", text))], rows);
}

async function showDetails(node, condition, study) {
  node.querySelectorAll(".plot").forEach(Plotly.purge);
  if (!condition) return node.replaceChildren();
  const title = element("h3", { tabIndex: -1 }, condition.name), panels = element("div", { className: "panels" });
  if (!condition.detailed) {
    return node.replaceChildren(title, element("p", {}, "This grid is large, so only its central conditions have curves here. pcbias report --all-figures adds the rest."));
  }
  const found = await load(`condition-${condition.id}`);
  const link = (text, state) => element("a", { href: `#${new URLSearchParams({ ...state, study: study.slug, a: condition.id })}` }, text);
  const links = study.examples ? [link("Its examples", { view: "examples" }), " · ", link("Compare it with another", { view: "compare" })] : [];
  node.replaceChildren(title, element("p", {}, `LOC ${withInterval(condition.results.loc)}, with ${counted(condition.n, "network")} a side. `, links), panels);
  const panel = (name, label) => panels.appendChild(plotNode(name, label, "short"));
  const [accuracy, soFar] = [panel("accuracy", "Accuracy by epoch"), panel("so-far", "LOC by epoch")];
  const alongPcs = Object.keys(found.convergence).map(what => [what, panel(what, `The ${what} along the PCs`)]);
  const curves = Object.entries(found.accuracy).flatMap(([split, [mean, half]], i) => {
    const [low, high] = [-1, 1].map(sign => mean.map((value, epoch) => value + sign * half[epoch]));
    return banded(mean.map((_, epoch) => epoch), [mean, low, high], [COLOURS[1], GREY][i], split);
  });
  await plot(accuracy, curves, { title: "Epoch" }, { title: "Accuracy" });
  await plot(soFar, banded(found.epochs, found.loc, COLOURS[1]), { title: "Epoch" }, { title: "LOC so far" });
  for (const [what, target] of alongPcs) {
    const [x, steps, shares] = found.convergence[what];
    const traces = shares.map((y, i) => ({ x, y, name: `${steps[i]}`, mode: "lines", line: { color: VIRIDIS[i] } }));
    const y = { title: `${what === "spread" ? "Spread" : "Distance"}, share of start`, rangemode: "tozero" };
    await plot(target, traces, { title: "PC of the raw data", type: "log", dtick: 1 }, y, { legend: { orientation: "v", x: 1, y: 1, yanchor: "top", title: { text: "Step" } } });
  }
  title.focus({ preventScroll: true });
  title.scrollIntoView({ block: "nearest" });
  panels.firstChild.scrollIntoView({ block: "nearest" });
}
