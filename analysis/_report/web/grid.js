// The grid: every condition of a study in one plot, or just the evidence for one finding.

const PLOTS = { curves: ["κ's curves", curvesPlot], points: ["Against a setting", pointsPlot], heat: ["Heat map", heatPlot] };
const USED_BY = { y: "points heat", x: "points heat", down: "heat", colour: "curves points" };
const MOST_LISTED = 300;

function gridView(study, root) {
  const settings = study.axes.map(axis => [axis.name, axis.name]), optional = [["", "none"], ...settings];
  const has = result => study.conditions.some(c => (result === "kappa" ? c.curve.length : isNumber(c.results[result]?.[0])));
  const results = Object.entries(RESULTS).filter(([result]) => has(result));
  const plots = Object.entries(PLOTS).filter(([key]) => key !== "heat" || study.axes.length > 1).map(([key, [text]]) => [key, text]);
  const menus = {
    plot: menu("plot", "Plot", plots), y: menu("y", "Result", results), x: menu("x", "Across", settings), down: menu("down", "Up", settings),
    colour: menu("colour", "Colour", optional), col: menu("col", "Columns", optional), row: menu("row", "Rows", optional),
  };
  const at = element("input", { type: "number", name: "at", min: 0, max: 1, step: 0.01, onchange: () => go({ at: at.value || null }) });
  const atLabel = element("label", { className: "wide" }, "At a training accuracy of", at), filters = study.ranked.map(filterOf);
  for (const key of ["plot", "y"]) menus[key].node.className = "wide";
  const [plotMenu, resultMenu, ...roleMenus] = Object.values(menus).map(each => each.node);
  const plot = chart("grid", "The grid's results. The table below has the same values.");
  plot.handlers.click = ({ points: [{ customdata }] }) => customdata && choose(customdata);
  const banner = element("div", { id: "evidence", className: "evidence" }), status = element("p", { className: "quiet", role: "status" });
  const details = element("div", { id: "details" }), title = element("h3"), list = element("div", { id: "grid-table", className: "scroll" });
  root.replaceChildren(element("div", { className: "beside" },
    element("details", { className: "side", open: !isNarrow() }, element("summary", {}, "Plot and filters"),
      controls(plotMenu, resultMenu, atLabel, roleMenus, filters.map(each => each.node))),
    element("div", {}, banner, plot.node, element("div", {}, status), details, title, list)));
  let detailed = null;

  return async state => {
    const finding = study.findings.find(each => each.key === state.get("finding")), chosen = conditionAt(study, state, "condition");
    if (state.has("finding") && !finding) throw new Unknown("finding");
    const tests = filters.map(each => each.read(state)), passes = c => tests.every(test => test(c));
    const pairs = finding?.pairs?.filter(pair => pair.ends.every(passes));
    const conditions = pairs ? [...new Set(pairs.flatMap(pair => pair.ends))] : [...(finding?.conditions ?? study.conditions)].filter(passes);
    const accuracy = state.has("at") ? Number(state.get("at")) : study.accuracy;
    if (state.has("at") && !(accuracy >= 0 && accuracy <= 1)) throw new Unknown("at", "accuracy");
    const view = { study, conditions, chosen, accuracy, width: plot.area.clientWidth, ...rolesOf(study, finding, menus, state, results) };
    view.pairs = view.plot === "points" && view.x.name === finding?.settings?.[0] ? pairs : null;
    for (const [key, used] of Object.entries(USED_BY)) menus[key].node.hidden = !used.includes(view.plot);
    atLabel.hidden = view.plot === "curves" || view.result !== "kappa" || Boolean(view.pairs);
    at.value = accuracy ?? "";

    banner.hidden = !finding;
    if (finding) showFinding(banner, finding);
    const drawn = PLOTS[view.plot][1](view), lacking = conditions.length - drawn.shown.length, reading = drawn.reading.filter(Boolean).join(" ");
    const why = view.result !== "kappa" || view.plot === "curves" || view.plot === "heat" ? "nothing to draw" : view.pairs ? "too little accuracy in common with a twin" : "no κ at this accuracy";
    const size = pairs ? `${counted(pairs.length, "pair")} of ${finding.pairs.length}` : `${counted(conditions.length, "condition")} of ${whole(study.conditions.length)}`;
    status.textContent = drawn.refusal ?? `${size}. ${reading}${lacking ? ` Left out: ${counted(lacking, "condition")} with ${why}.` : ""}`;
    title.textContent = pairs ? "The pairs" : "The conditions";
    const listed = (pairs ?? conditions).slice(0, MOST_LISTED);
    refill(list, pairs ? pairTable(study, finding, listed) : conditionTable(study, listed, results, view),
      (pairs ?? conditions).length > MOST_LISTED ? element("p", {}, `These are the first ${MOST_LISTED}. Filter for the rest.`) : []);
    for (const node of [banner, status.parentNode, list]) explain(node);
    await plot.draw({ ...drawn, caption: `${study.title}, ${networksIn(drawn.shown)}. ${reading}` });
    if (chosen !== detailed) await showCondition(details, (detailed = chosen), study);
  };
}

function choose(id) {
  go({ condition: id }, { scroll: () => {
    byId("details").querySelector("h3")?.focus({ preventScroll: true });
    byId("details").scrollIntoView({ block: "nearest" });
  } });
}

/** The plot and the setting in each role. What the address leaves open goes to the settings that matter most. */
function rolesOf(study, finding, menus, state, results) {
  const named = name => study.axes.find(axis => axis.name === name), among = [...(finding?.conditions ?? study.conditions)];
  const [own, within] = finding?.settings ?? [], ofLoc = finding?.key === "agreement";
  const hasKappa = finding?.pairs ? finding.pairs.some(pair => pair.span) : results[0][0] === "kappa";
  const plot = menus.plot.read(state, own || ofLoc || !hasKappa ? "points" : "curves");
  const usual = hasKappa && !ofLoc ? "kappa" : (results.find(([key]) => key === "loc_10") ?? results[0])[0];
  const roles = { curves: ["colour", "col", "row"], points: ["x", "col", "row", "colour"], heat: ["x", "down", "col", "row"] }[plot];
  const taken = new Set(roles.map(role => state.get(role))), found = { plot, result: menus.y.read(state, usual) };
  const sizeOf = axis => new Set(among.map(c => valueOf(c, axis))).size;
  const free = () => study.ranked.filter(axis => !taken.has(axis.name) && sizeOf(axis) > 1 && among.every(c => valueOf(c, axis)));
  const any = () => (free()[0] ?? study.axes.find(axis => !taken.has(axis.name)) ?? study.axes[0]).name;
  const fillsItsPanels = axis => !found.col || new Set(among.map(c => `${valueOf(c, axis)} ${valueOf(c, found.col)}`)).size === sizeOf(axis) * sizeOf(found.col);
  const panels = least => (plot === "curves" && among.length > least ? free().find(axis => sizeOf(axis) <= 4 && fillsItsPanels(axis))?.name : null) ?? "";
  const usually = {
    x: () => own ?? any(),
    down: () => within ?? any(),
    colour: () => (plot === "curves" && own) || ((free().find(axis => axis.name === "whiten") ?? free()[0])?.name ?? ""),
    col: () => (plot !== "heat" && within) || panels(8),
    row: () => panels(20),
  };
  for (const role of roles) taken.add((found[role] = named(menus[role].read(state, usually[role]())))?.name);
  return found;
}

function showFinding(banner, finding) {
  const [first, ...others] = finding.leads, all = button("all-conditions", "Show every condition", () => go({ finding: null }), { className: "link" });
  refill(banner, element("p", {}, element("strong", {}, first), " ", all), others.map(lead => element("p", {}, lead)));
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
    return condition => !out.has(valueOf(condition, axis));
  };
  return { node, read };
}

function conditionTable(study, conditions, results, { accuracy, chosen }) {
  const rows = conditions.map(c => {
    const open = button(`open-${c.id}`, "Show", () => choose(c.id), { className: "link", ariaLabel: `Show ${c.name}` });
    const lost = `No result: ${c.counts.diverged} diverged, ${c.counts.failed} failed, ${c.counts.missing} missing`;
    const values = !isTrained(c) ? [element("td", { colSpan: results.length + 1 }, lost)]
      : [`${c.n} ${c.caveat ?? ""}`.trim(), ...results.map(([result]) => withInterval(resultOf(c, result, accuracy)))].map(text => cell(text, "n"));
    return element("tr", { className: c === chosen ? "chosen" : "", title: c.id }, cell(isTrained(c) ? open : ""), c.at.map(value => cell(value)), values);
  });
  const numbers = ["N", ...results.map(([result]) => resultTitle({ result, accuracy }))];
  return table([heading("Curves"), ...study.axes.map(axis => heading(axis.name)), ...numbers.map(text => heading(text, "n"))], rows);
}

function pairTable(study, finding, pairs) {
  const axis = study.axes.find(each => each.name === finding.settings[0]), others = study.axes.filter(each => each !== axis);
  const rows = pairs.map(({ ends: [a, b], levels, change, span }) => element("tr", { title: `${a.id} ${b.id}` },
    cell(linkTo("Compare", { view: "compare", study: study.slug, a: a.id, b: b.id })), others.map(other => cell(valueOf(b, other) || valueOf(a, other))),
    [withInterval(change, signed), ...levels.map(([value]) => decimals(value)), span?.map(end => end.toFixed(2)).join(" to ") ?? "none shared"].map(text => cell(text, "n"))));
  const sides = finding.pairs[0].ends.map(end => `κ with ${settingOf(axis, valueOf(end, axis))}`);
  return table([heading(""), ...others.map(other => heading(other.name)), ...["Change in κ", ...sides, "Over the accuracies"].map(text => heading(text, "n"))], rows);
}
