// The training examples under one condition, or under two side by side.

const PAGE = 50, MOST_DOTS = 1500, MOST_PICTURES = 24, MOST_CURVES = 7;

function examplesView(study, root, paired) {
  const options = study.conditions.filter(c => c.detailed).map(c => [c.id, c.name]);
  const clear = { box: null, page: null };
  const sides = [menu("a", paired ? "Condition A" : "Condition", options, study.focus[0], clear)];
  if (paired) sides.push(menu("b", "Condition B", options, study.focus.at(-1), clear));
  const search = element("input", { type: "search", name: "q", oninput: () => go({ q: search.value || null, page: null }, { replace: true }) });
  const button = (id, text, onclick) => element("button", { id, type: "button", onclick }, text);
  const map = plotNode("map", "A dot for each example. The table below has the same values."), curves = plotNode("curves", "Learning curves");
  const [about, status] = [{}, { role: "status" }].map(more => element("p", { className: "quiet", ...more }));
  const filters = element("div", { className: "controls" }), gallery = element("ul", { className: "gallery" });
  const list = element("div", { id: "example-table", className: "scroll whole" }), pager = element("div", { className: "controls" });
  let classes, sheet, exported = [], listening = false;
  root.replaceChildren(
    element("div", { className: "controls" }, sides.map(each => each.node)), filters, about,
    element("div", { className: "panels" }, map, curves), gallery, status,
    element("div", { className: "controls" },
      button("export", "Export as CSV", () => download(sheet, exported)),
      button("clear", "Clear the selection", () => go({ pick: null, ...clear }))),
    list, pager,
  );

  return async state => {
    const ids = sides.map(each => each.read(state));
    const [examples, ...found] = await Promise.all([study.examples, ...ids.map(id => `condition-${id}`)].map(load));
    if (sheet?.ids !== ids.join()) sheet = sheetOf(study, examples, ids, found);
    if (!classes) {
      classes = menu("class", "Class", [["", "all"], ...examples.classes.map((name, i) => [`${i}`, name])], "", { page: null });
      filters.append(element("label", {}, "Search", search), classes.node);
    }
    if (document.activeElement !== search) search.value = state.get("q") ?? "";
    const filtered = matching(sheet, state.get("sort"), state.get("q") ?? "", classes.read(state));
    const box = state.get("box")?.split(",").map(Number), { x, y } = sheet;
    const rows = box ? filtered.filter(i => x.values[i] >= box[0] && x.values[i] <= box[1] && y.values[i] >= box[2] && y.values[i] <= box[3]) : filtered;
    const picked = [...new Set(state.get("pick")?.split(",").map(Number))].filter(i => i in examples.names);
    const selected = picked.length ? picked : box ? rows : [];
    exported = picked.length ? picked : rows;

    const pages = Math.ceil(rows.length / PAGE) || 1, page = Math.max(1, Math.min(pages, Math.floor(state.get("page")) || 1));
    refill(list, exampleTable(sheet, rows.slice((page - 1) * PAGE, page * PAGE), picked, state.get("sort")));
    const turn = (id, text, to) => button(id, text, () => to >= 1 && to <= pages && go({ page: to }));
    refill(pager, turn("previous", "Previous", page - 1), turn("next", "Next", page + 1), `Page ${page} of ${pages}`);
    gallery.replaceChildren(...selected.slice(0, MOST_PICTURES).map(i =>
      element("li", {}, picture(sheet, i), element("b", {}, sheet.classOf(i)), element("span", {}, examples.texts?.[i] ?? examples.names[i]))));
    status.textContent = `${counted(rows.length, "example")} of ${examples.names.length.toLocaleString("en")} listed, and ${selected.length.toLocaleString("en")} selected.`;
    const independent = new Set(ids.map(id => study.conditions.find(c => c.id === id).seeds)).size > 1;
    about.textContent = (independent ? `Accessibility correlates at ${decimals(pearson(x.values, y.values, filtered))} between the two. `
      : paired ? "These two share their networks, so no correlation is given. " : "") +
      "Drag a box, click a dot, or tick rows of the table to select training examples." +
      (filtered.length > MOST_DOTS ? ` A random ${MOST_DOTS.toLocaleString("en")} are drawn, and a box selects from all.` : "");
    await Promise.all([drawMap(map, sheet, filtered, picked, box), drawCurves(curves, sheet, selected.length ? selected : rows, selected.length > 0)]);
    if (listening) return;
    listening = true;
    map.on("plotly_click", event => togglePick(event.points[0].customdata));
    map.on("plotly_selected", event => event?.range && go({ box: [...event.range.x, ...event.range.y].map(v => v.toFixed(4)), pick: null, page: null }));
  };
}

/** The columns that a view shows, and two of them to plot. */
function sheetOf(study, examples, ids, found) {
  const [a, b] = found, classOf = i => examples.classes[a.label[i]];
  const column = (key, values) => ({ key, values, title: key.replaceAll("_", " ") });
  let numbers = Object.entries({ ...a.scores, ...examples.scores }).map(([key, values]) => column(key, values)), shown = ["variability", "confidence"];
  if (b) {
    const both = key => [column(`${key}_A`, a.scores[key]), column(`${key}_B`, b.scores[key])];
    const change = b.scores.accessibility.map((value, i) => value - a.scores.accessibility[i]);
    numbers = [...both("accessibility"), column("B_less_A", change), ...both("learned_epoch"), ...both("confidence")];
    shown = ["accessibility_A", "accessibility_B"];
  }
  const texts = [column("name", examples.names), column("class", examples.names.map((_, i) => classOf(i)))];
  if (examples.texts) texts.push(column("text", examples.texts));
  if (b && b.label.some((label, i) => label !== a.label[i])) texts.push(column("class_B", Array.from(b.label, label => examples.classes[label])));
  const [x, y] = shown.map(key => numbers.find(each => each.key === key));
  const words = examples.names.map((name, i) => `${name}\n${classOf(i)}\n${examples.texts?.[i] ?? ""}`.toLowerCase());
  const columns = [column("example", examples.names.map((_, i) => i)), ...texts, ...numbers];
  return { ids: ids.join(), file: study.examples, examples, found, classOf, columns, texts, x, y, words, orders: new Map() };
}

/** The examples that pass the filters. `sort` is a column's key, after a minus if it descends. */
function matching(sheet, sort, text, label) {
  if (!sheet.orders.has(sort)) {
    const column = sheet.columns.find(each => each.key === sort?.replace(/^-/, "")) ?? sheet.columns[0];
    const { values } = column, sign = sort?.startsWith("-") ? -1 : 1, names = new Intl.Collator("en", { numeric: true });
    const compare = sheet.texts.includes(column) ? (i, j) => sign * names.compare(values[i], values[j])
      : (i, j) => Number.isNaN(values[i]) - Number.isNaN(values[j]) || sign * (values[i] - values[j]) || 0;
    sheet.orders.set(sort, sheet.columns[0].values.slice().sort(compare));
  }
  const wanted = text.toLowerCase(), labels = sheet.found[0].label, number = label === "" ? null : Number(label);
  return sheet.orders.get(sort).filter(i => (number === null || labels[i] === number) && sheet.words[i].includes(wanted));
}

function togglePick(example) {
  const picked = new Set(address().get("pick")?.split(","));
  if (!picked.delete(`${example}`)) picked.add(`${example}`);
  go({ pick: [...picked].join() || null }, { replace: true });
}

function exampleTable(sheet, rows, picked, sort) {
  const align = column => (column.key === "text" ? "long" : sheet.texts.includes(column) ? "" : "n");
  const headings = sheet.columns.map(column => {
    const { key, title } = column, onclick = () => go({ sort: sort === key ? `-${key}` : key, page: null });
    const ariaSort = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
    return element("th", { className: align(column), ariaSort }, element("button", { id: `sort-${key}`, onclick }, title));
  });
  const cell = (column, i) => element("td", { className: align(column) },
    column.values instanceof Float32Array && (column.key !== "critical_pc" || !isNumber(column.values[i])) ? decimals(column.values[i]) : `${column.values[i]}`);
  return table([element("th", {}, "Select"), element("th", {}, sheet.examples.sheets ? "Image" : ""), ...headings], rows.map(i => {
    const checked = picked.includes(i), ariaLabel = `Select ${sheet.examples.names[i]}`;
    const tick = element("input", { type: "checkbox", id: `pick-${i}`, checked, ariaLabel, onchange: () => togglePick(i) });
    return element("tr", { className: checked ? "chosen" : "" }, element("td", {}, tick), element("td", {}, picture(sheet, i)), sheet.columns.map(column => cell(column, i)));
  }));
}

/** An example's image, as a window on the sheet that holds it. */
function picture({ examples: { sheets, names }, file }, i) {
  if (!sheets) return null;
  const { across, suffix, ratio } = sheets, place = i % across ** 2, along = cell => `${(100 * cell) / (across - 1)}%`;
  const node = element("span", { className: "picture", role: "img", ariaLabel: names[i] });
  const image = `url("explorer/${file}-${Math.floor(i / across ** 2)}.${suffix}")`;
  Object.assign(node.style, { aspectRatio: ratio, background: `${image} ${along(place % across)} ${along(Math.floor(place / across))} / ${100 * across}%` });
  return node;
}

function drawMap(node, sheet, rows, picked, box) {
  // Multiples of the golden ratio spread evenly, and keep the same dots in any order of rows.
  const dots = rows.filter(i => ((i * 0.6180339887) % 1) * rows.length < MOST_DOTS), { x, y } = sheet;
  const trace = (own, marker) => ({
    x: own.map(i => x.values[i]), y: own.map(i => y.values[i]), customdata: own, mode: "markers", marker, hoverinfo: "text",
    text: own.map(i => literal(`${sheet.examples.names[i]} (${sheet.classOf(i)})`)), selectedpoints: null,
  });
  const outline = box && { type: "rect", x0: box[0], x1: box[1], y0: box[2], y1: box[3], line: { color: COLOURS[4], width: 1.5 } };
  const unit = { range: [-0.03, 1.03] };
  return plot(node, [trace(dots, { size: 5, color: `${COLOURS[1]}66` }), trace(picked, { size: 10, color: COLOURS[4] })],
    { title: x.title, ...(sheet.found[1] ? unit : {}) }, { title: y.title, ...unit },
    { dragmode: "select", selections: [], shapes: outline ? [outline] : [] });
}

/** The share of the networks that get an example right: a line each for a few, and the mean for many. */
function drawCurves(node, sheet, rows, selected) {
  const few = selected && rows.length <= MOST_CURVES, groups = few ? rows.map(i => [i]) : rows.length ? [rows] : [];
  const traces = groups.flatMap((group, g) => sheet.found.map(({ epochs, correct, of }, side) => {
    const y = epochs.map((_, e) => group.reduce((sum, i) => sum + correct[i * epochs.length + e], 0) / of / group.length);
    const name = (few ? sheet.examples.names[group[0]].slice(-24) : `Mean of ${group.length.toLocaleString("en")}`) + (sheet.found[1] ? `, ${"AB"[side]}` : "");
    return { x: epochs, y, name: literal(name), mode: "lines+markers", marker: { size: 4 }, line: { color: COLOURS[few ? g : 1 - side], dash: side ? "dot" : "solid" } };
  }));
  return plot(node, traces, { title: "Epoch" }, { title: "Share of networks correct", range: [-0.03, 1.03] });
}

function pearson(a, b, rows) {
  const mean = values => rows.reduce((sum, i) => sum + values[i], 0) / rows.length, [ma, mb] = [a, b].map(mean);
  let ab = 0, aa = 0, bb = 0;
  for (const i of rows) {
    ab += (a[i] - ma) * (b[i] - mb);
    aa += (a[i] - ma) ** 2;
    bb += (b[i] - mb) ** 2;
  }
  return ab / Math.sqrt(aa * bb);
}

function download(sheet, rows) {
  // An apostrophe stops a spreadsheet from running text as a formula.
  const isFormula = text => /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text);
  const cell = value => typeof value === "string" ? `"${isFormula(value) ? "'" : ""}${value.replaceAll('"', '""')}"`
    : isNumber(value) ? Number(value.toPrecision(7)) : "";
  const lines = [sheet.columns.map(column => column.key), ...rows.map(i => sheet.columns.map(column => cell(column.values[i])))];
  const href = URL.createObjectURL(new Blob([lines.map(line => `${line.join()}\n`).join("")], { type: "text/csv" }));
  element("a", { href, download: `examples-${sheet.ids.replace(",", "-")}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
