// The examples under one condition, or under two side by side: a map, learning curves and a table.

const PAGE = 50, MOST_DOTS = 1500, MOST_PICTURES = 24, MOST_CURVES = 7;
const NOT_LISTED = "This report doesn't list these examples. pcbias scores writes them all to a file.";

// A box is in the coordinates of one view's map, so each view has its own. They share the filters and the ticks.
const withoutBox = view => ({ [`${view}.box`]: null, [`${view}.unpick`]: null, [`${view}.page`]: null });
const withoutCondition = () => ({ b: null, ...withoutBox("examples"), ...withoutBox("compare") });
const withoutPages = () => ({ "examples.page": null, "compare.page": null });
const numbersIn = (state, key) => state.get(key)?.split(",").map(Number) ?? [];

function examplesView(study, root) {
  if (!study.examples) throw new Error(NOT_LISTED);
  const choice = menu("a", "Condition", study.conditions.filter(isTrained).map(c => [c.id, c.name]), withoutCondition);
  const below = element("div"), lacking = element("p", {}, NOT_DETAILED), showExamples = examplesPanel(study, below, "examples");
  root.replaceChildren(controls(choice.node), lacking, below);
  return async state => {
    const id = (conditionAt(study, state, "a"), choice.read(state, study.central)), condition = study.conditions.find(c => c.id === id);
    below.hidden = !(lacking.hidden = condition.detailed);
    if (condition.detailed) await showExamples(state, [condition]);
  };
}

function examplesPanel(study, root, view) {
  const [BOX, UNPICK, PAGE_KEY, SORT] = ["box", "unpick", "page", "sort"].map(key => `${view}.${key}`);
  const search = element("input", { type: "search", name: "q", oninput: () => go({ q: search.value || null, ...withoutPages() }, { replace: true }) });
  const map = chart("map", "A dot for each example. The table below has the same values."), curves = chart("curves", "Learning curves");
  const about = element("p", { className: "quiet" }), status = element("p", { className: "quiet steady", role: "status" });
  const filters = controls(), gallery = element("ul", { className: "gallery strip" }), pager = controls();
  const list = element("div", { id: "example-table", className: "scroll whole" });
  let menus, sheet, exported = [];
  root.replaceChildren(filters, about, element("div", { className: "panels" }, map.node, curves.node), gallery, status,
    controls(
      button("export", "Export as CSV", () => exportExamples(sheet, exported).catch(notice)),
      button("clear", "Clear the selection", () => go({ pick: null, ...withoutBox(view) }))),
    list, pager);

  /** A box selects its examples, less those that are then unticked. Ticks outside it stay. */
  const toggle = example => {
    const state = address(), [pick, unpick] = ["pick", UNPICK].map(key => new Set(numbersIn(state, key))), inside = inBox(sheet, numbersIn(state, BOX));
    if (pick.has(example) || (inside(example) && !unpick.has(example))) pick.delete(example), state.has(BOX) && unpick.add(example);
    else unpick.delete(example), inside(example) || pick.add(example);
    go({ pick: [...pick].join() || null, [UNPICK]: [...unpick].join() || null }, { replace: true });
  };
  map.handlers.click = event => toggle(event.points[0].customdata);
  map.handlers.selected = event => event?.range && go({ ...withoutBox(view), [BOX]: [...event.range.x, ...event.range.y].map(v => v.toFixed(4)) });

  return async (state, conditions) => {
    const ids = conditions.map(c => c.id), audited = [...byId("audit").options].some(option => option.value === ids[0]);
    const [examples, ...found] = await Promise.all([study.examples, ...ids.map(id => `condition-${id}`)].map(load));
    if (sheet?.ids !== ids.join()) sheet = sheetOf(examples, ids, found, audited && (await load(`review-${ids[0]}`)));
    if (!menus) {
      menus = {
        split: menu("split", "Split", [["train", "training"], ["test", "test"], ["", "both"]], withoutPages),
        class: menu("class", "Class", [["", "all"], ...examples.classes.map((name, i) => [`${i}`, name])], withoutPages),
        flagged: menu("flagged", "Flags", [["", "all"], ["yes", "flagged"], ["no", "not flagged"]], withoutPages),
      };
      filters.append(element("label", {}, "Search", search), ...Object.values(menus).map(each => each.node));
    }
    menus.flagged.node.hidden = !audited;
    if (document.activeElement !== search) search.value = state.get("q") ?? "";
    const wanted = { text: state.get("q") ?? "", split: menus.split.read(state, audited ? "" : "train"), label: menus.class.read(state), flagged: audited ? menus.flagged.read(state) : "" };
    const filtered = matching(sheet, state.get(SORT), wanted), box = numbersIn(state, BOX), inside = inBox(sheet, box);
    const [picked, unpicked] = ["pick", UNPICK].map(key => new Set(numbersIn(state, key)));
    if ([...picked].some(i => !(i in sheet.all))) throw new Unknown("pick", "example");
    if (box.length && (box.length !== 4 || !box.every(isNumber))) throw new Unknown(BOX, "box");
    const rows = box.length ? filtered.filter(i => inside(i) || picked.has(i) || unpicked.has(i)) : filtered;
    const ticked = i => picked.has(i) || (inside(i) && !unpicked.has(i));
    const selected = [...picked, ...(box.length ? rows.filter(i => ticked(i) && !picked.has(i)) : [])];
    exported = selected.length || box.length ? selected : rows;

    const pages = Math.ceil(rows.length / PAGE) || 1, page = Math.max(1, Math.min(pages, Math.floor(state.get(PAGE_KEY)) || 1));
    const sortBy = key => go({ [SORT]: state.get(SORT) === key ? `-${key}` : key, [PAGE_KEY]: null });
    refill(list, exampleTable(sheet, rows.slice((page - 1) * PAGE, page * PAGE), { ticked, toggle, sortBy, sort: state.get(SORT) }));
    const turn = (id, text, to) => button(id, text, () => to >= 1 && to <= pages && go({ [PAGE_KEY]: to }));
    refill(pager, turn("previous", "Previous", page - 1), turn("next", "Next", page + 1), `Page ${page} of ${pages}`);
    gallery.replaceChildren(...selected.slice(0, MOST_PICTURES).map(i =>
      element("li", {}, enlarging(sheet, i, picture(examples, i)), element("b", {}, sheet.classOf(i)), examples.texts ? element("q", {}, examples.texts[i]) : element("span", {}, examples.names[i]))));
    if (!selected.length) gallery.append(element("li", { className: "quiet" }, "The examples that you select appear here."));
    status.textContent = `${counted(rows.length, "example")} of ${whole(sheet.all.length)} listed, and ${whole(selected.length)} selected.`;
    about.textContent = "Drag a box, click a dot, or tick rows of the table to select examples." +
      (filtered.length > MOST_DOTS ? ` A random ${whole(MOST_DOTS)} are drawn, and a box selects from all.` : "");
    const caption = `${study.title}: ${conditions.map((c, side) => (found[1] ? `${"AB"[side]} is ` : "") + c.name).join(", and ")}, ${networksIn(conditions)}.`;
    await Promise.all([
      map.draw({ ...mapOf(sheet, filtered, [...picked], box), caption }),
      curves.draw({ ...curvesOf(sheet, selected.length ? selected : rows, selected.length > 0), caption }),
    ]);
  };
}

const inBox = ({ x, y }, [x0, x1, y0, y1]) => i => x.values[i] >= x0 && x.values[i] <= x1 && y.values[i] >= y0 && y.values[i] <= y1;

/** The columns that a view shows, and two of them to plot. `review` has the flags, if the condition was audited. */
function sheetOf(examples, ids, found, review) {
  const [a, b] = found, classOf = i => examples.classes[a.label[i]], all = Array.from(a.label, (_, i) => i);
  const column = (key, values) => ({ key, values, title: key.replaceAll("_", " ") });
  let numbers = Object.entries({ ...a.scores, ...examples.scores }).map(([key, values]) => column(key, values)), shown = ["variability", "confidence"];
  if (b) {
    const both = key => [column(`${key}_A`, a.scores[key]), column(`${key}_B`, b.scores[key])];
    const change = b.scores.accessibility.map((value, i) => value - a.scores.accessibility[i]);
    numbers = [...both("accessibility"), column("B_less_A", change), ...both("learned_epoch"), ...both("confidence")];
    shown = ["accessibility_A", "accessibility_B"];
  }
  const texts = [column("split", all.map(i => splitOf(examples, i))), column("name", examples.names), column("class", all.map(classOf))];
  const flags = review && all.map(() => "");
  if (review) {
    const suggestions = all.map(() => "");
    review.place.forEach((i, rank) => ([flags[i], suggestions[i]] = [rank < review.flagged ? "yes" : "no", examples.classes[review.suggested[rank]]]));
    texts.push(column("flagged", flags), column("suggested", suggestions));
  }
  if (b && b.label.some((label, i) => label !== a.label[i])) texts.push(column("class_B", Array.from(b.label, label => examples.classes[label])));
  if (examples.texts) texts.push(column("text", examples.texts));
  const [x, y] = shown.map(key => numbers.find(each => each.key === key));
  const columns = [column("example", all.map(i => (i < examples.train ? i : i - examples.train))), ...texts, ...numbers];
  return { ids: ids.join(), examples, found, all, classOf, flags, columns, texts, x, y, orders: new Map() };
}

/** The examples that pass the filters. `sort` is a column's key, after a minus if it descends. */
function matching(sheet, sort, { text, split, label, flagged }) {
  if (!sheet.orders.has(sort)) {
    const column = sheet.columns.find(each => each.key === sort?.replace(/^-/, ""));
    const values = column?.values, sign = sort?.startsWith("-") ? -1 : 1, names = new Intl.Collator("en", { numeric: true });
    const compare = sheet.texts.includes(column) ? (i, j) => (values[i] === values[j] ? 0 : sign * names.compare(values[i], values[j]))
      : (i, j) => Number.isNaN(values[i]) - Number.isNaN(values[j]) || sign * (values[i] - values[j]) || 0;
    sheet.orders.set(sort, column ? sheet.all.toSorted(compare) : sheet.all);
  }
  const { examples, classOf, flags } = sheet, wanted = text.toLowerCase(), labels = sheet.found[0].label, number = Number(label);
  if (wanted) sheet.words ??= sheet.all.map(i => `${examples.names[i]}\n${classOf(i)}\n${examples.texts?.[i] ?? ""}`.toLowerCase());
  return sheet.orders.get(sort).filter(i =>
    (!split || splitOf(examples, i) === split) && (!label || labels[i] === number) && (!flagged || flags[i] === flagged) && (!wanted || sheet.words[i].includes(wanted)));
}

/** A button that shows an example's picture large, or its whole text. */
function enlarging({ examples, classOf }, i, content) {
  const open = async () => enlarge(
    examples.texts ? element("p", { className: "text" }, await wholeText(examples, i)) : picture(examples, i), `${examples.names[i]} (${classOf(i)})`);
  return content && button("", content, () => open().catch(notice), { className: "bare", title: "Enlarge" });
}

function exampleTable(sheet, rows, { ticked, toggle, sortBy, sort }) {
  const { examples } = sheet, align = column => (column.key === "text" ? "long" : sheet.texts.includes(column) ? "" : "n");
  const headings = sheet.columns.map(column => {
    const { key, title } = column, ariaSort = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
    return element("th", { className: align(column), ariaSort }, button(`sort-${key}`, title, () => sortBy(key)));
  });
  const shown = ({ key, values }, i) => {
    if (key === "text") return enlarging(sheet, i, values[i] + (examples.cut[i] ? "…" : ""));
    return values instanceof Float32Array && (key !== "critical_pc" || !isNumber(values[i])) ? decimals(values[i]) : `${values[i]}`;
  };
  return table([heading("Select"), heading(examples.sheets ? "Image" : ""), ...headings], rows.map(i => {
    const checked = ticked(i), ariaLabel = `Select ${examples.names[i]}`;
    const tick = element("input", { type: "checkbox", id: `pick-${i}`, checked, ariaLabel, onchange: () => toggle(i) });
    return element("tr", { className: checked ? "chosen" : "" }, cell(tick), cell(enlarging(sheet, i, picture(examples, i))), sheet.columns.map(column => cell(shown(column, i), align(column))));
  }));
}

function mapOf(sheet, rows, picked, box) {
  // Multiples of the golden ratio spread evenly, and keep the same dots in any order of rows.
  const dots = rows.filter(i => ((i * 0.6180339887) % 1) * rows.length < MOST_DOTS), { x, y, examples } = sheet;
  const trace = (own, marker, name) => ({
    x: own.map(i => x.values[i]), y: own.map(i => y.values[i]), customdata: own, mode: "markers", marker, name, hoverinfo: "text",
    text: own.map(i => literal(`${examples.names[i]} (${sheet.classOf(i)})`)), selectedpoints: null,
  });
  const isFlagged = i => sheet.flags?.[i] === "yes", unit = { range: [-0.03, 1.03] };
  const traces = [trace(dots.filter(i => !isFlagged(i)), { size: 5, color: `${BLUE}66` }), trace(picked, { size: 10, color: RED })];
  if (sheet.flags) traces.splice(1, 0, trace(dots.filter(isFlagged), { size: 6, color: INK, symbol: "x-thin-open" }, "Flagged"));
  const shapes = box.length ? [{ type: "rect", x0: box[0], x1: box[1], y0: box[2], y1: box[3], line: { color: RED, width: 1.5 } }] : [];
  const layout = { ...axesOf({ title: x.title, ...(sheet.found[1] ? unit : {}) }, { title: y.title, ...unit }), dragmode: "select", selections: [], shapes };
  return { traces, layout, rows: () => rows.map(i => ({ name: examples.names[i], class: sheet.classOf(i), [x.key]: x.values[i], [y.key]: y.values[i] })) };
}

/** The share of the networks that get an example right: a line each for a few, and the mean for many. */
function curvesOf(sheet, rows, selected) {
  const few = selected && rows.length <= MOST_CURVES, groups = few ? rows.map(i => [i]) : rows.length ? [rows] : [];
  const lines = groups.flatMap((group, g) => sheet.found.map(({ epochs, correct, of }, side) => {
    const sums = new Float64Array(epochs.length);
    for (const i of group) for (let e = 0; e < sums.length; e++) sums[e] += correct[i * sums.length + e];
    const name = (few ? sheet.examples.names[group[0]] : `Mean of ${whole(group.length)}`) + (sheet.found[1] ? `, ${"AB"[side]}` : "");
    return { x: epochs, y: Array.from(sums, sum => sum / of / group.length), name, line: { color: CATEGORIES[few ? g : side], dash: side ? "dot" : "solid" } };
  }));
  return {
    traces: lines.map(line => ({ ...line, name: literal(line.name.slice(-26)), mode: "lines+markers", marker: { size: 4 } })),
    layout: axesOf({ title: "Epoch" }, { title: "Share of networks correct", range: [-0.03, 1.03] }),
    rows: () => lines.flatMap(({ name, x, y }) => x.map((epoch, e) => ({ examples: name, epoch, share_correct: y[e] }))),
  };
}

async function exportExamples({ examples, columns, ids }, chosen) {
  const rows = chosen.map(i => Object.fromEntries(columns.map(({ key, values }) => [key, values[i]])));
  if (examples.texts) (await Promise.all(chosen.map(i => wholeText(examples, i)))).forEach((text, row) => (rows[row].text = text));
  saveCsv(`examples-${ids.replace(",", "-")}`, rows, columns.map(column => column.key));
}
