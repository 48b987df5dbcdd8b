// Two conditions side by side. Unless the reader chooses another, the second is the first one's twin.

function compareView(study, root) {
  const trained = study.conditions.filter(isTrained), options = trained.map(c => [c.id, c.name + (c.caveat ? ` (${c.caveat})` : "")]);
  if (trained.length < 2) throw new Error("This sweep has one trained condition, so there is nothing to compare it with.");
  const menus = [menu("a", "Condition A", options, withoutCondition), menu("b", "Condition B", options, () => withoutBox("compare"))];
  const twins = element("p", { className: "quiet twins" }), summary = element("div", { id: "summary" }), plot = chart("kappa", "κ by accuracy");
  const below = element("div"), lacking = element("p", { className: "quiet" });
  root.replaceChildren(controls(menus.map(each => each.node)), twins, element("div", { className: "panels" }, summary, plot.node),
    element("h3", {}, "Example by example"), lacking, below);
  const showExamples = examplesPanel(study, below, "compare");
  let shown = null;

  return async state => {
    const named = id => trained.find(c => c.id === id);
    for (const key of ["a", "b"]) conditionAt(study, state, key);
    const a = named(menus[0].read(state, study.central)), own = twinsOf(study, a);
    if (state.get("b") === a.id) state.delete("b");
    const b = named(menus[1].read(state, (own[0]?.twin ?? nearest(trained, a)).id));
    for (const option of menus[1].node.querySelectorAll("option")) option.disabled = option.value === a.id;
    if (shown !== `${a.id} ${b.id}`) {
      shown = `${a.id} ${b.id}`;
      const link = ({ axis, twin }) => (twin === b ? element("b", {}, `${settingOf(axis, valueOf(twin, axis))} `)
        : linkTo(settingOf(axis, valueOf(twin, axis)), { view: "compare", study: study.slug, a: a.id, b: twin.id }));
      twins.replaceChildren(own.length ? "A's twins, which differ from it in one setting: " : "No condition differs from A in just one setting.", ...own.map(link));
      summary.replaceChildren(sideBySide(study, a, b), element("ul", { id: "changes", className: "findings" }, (await changesBetween(study, a, b)).map(text => element("li", {}, text))));
      explain(summary);
      await drawKappa(plot, study, [[a, CATEGORIES[0], "A"], [b, CATEGORIES[1], "B"]]);
    }
    lacking.textContent = !study.examples ? NOT_LISTED : a.detailed && b.detailed ? "" : NOT_DETAILED;
    below.hidden = Boolean(lacking.textContent);
    if (!below.hidden) await showExamples(state, [a, b]);
  };
}

/** The other condition that shares the most settings. */
function nearest(conditions, to) {
  const distance = c => c.at.filter((value, place) => value !== to.at[place]).length;
  return conditions.filter(c => c !== to).reduce((best, c) => (distance(c) < distance(best) ? c : best));
}

function sideBySide(study, ...both) {
  const row = (name, of) => element("tr", {}, cell(name, "long"), both.map(c => cell(of(c), "n")));
  const results = ["kappa", "loc_10", "train_accuracy", "test_accuracy"].map(result =>
    row(resultTitle({ result, accuracy: study.accuracy }), c => withInterval(resultOf(c, result, study.accuracy))));
  return element("div", { className: "scroll whole" }, table([heading(""), heading("A", "n"), heading("B", "n")], [
    ...study.axes.filter(axis => valueOf(both[0], axis) !== valueOf(both[1], axis)).map(axis => row(axis.name, c => valueOf(c, axis))),
    row("Training", c => (c.caveat ? element("b", { className: "verdict not" }, c.caveat) : "sound")),
    row("Networks", c => whole(c.counts.members) + (c.counts.diverged ? `, and ${c.counts.diverged} diverged` : "")),
    ...results.slice(study.accuracy === null ? 1 : 0),
  ]));
}

/** Sentences, from the tables effects and correlations. */
async function changesBetween(study, a, b) {
  const pair = study.pairs.find(({ ends }) => ends.includes(a) && ends.includes(b));
  const fromA = ([value, low, high]) => withInterval(pair.ends[0] === a ? [value, low, high] : [-value, -high, -low], signed);
  const sentences = [[a, "A"], [b, "B"]].filter(([c]) => c.caveat).map(([c, name]) => `Training under ${name} is ${c.caveat}, so no finding uses it.`);
  if (!pair) sentences.push("The report has the change in κ only for a pair. results.compare(a, b) gives it for these two.");
  else if (!isNumber(pair.change[0])) sentences.push(`They share too little accuracy to compare κ. From A to B, LOC changes by ${fromA(pair.changeOfLoc)}.`);
  else sentences.push(`From A to B, κ changes by ${fromA(pair.change)}, over training accuracies from ${pair.span.map(end => end.toFixed(2)).join(" to ")}. LOC changes by ${fromA(pair.changeOfLoc)}.`);
  if (a.seeds === b.seeds) return [...sentences, "These two share their networks, so no correlation is given."];
  let r = null;
  for (const [i, j, ...found] of rowsOf(study.correlations, 5)) if ((i === a.place && j === b.place) || (j === a.place && i === b.place)) r = found;
  if (!r && a.detailed && b.detailed && study.examples) {
    const [{ train }, ...found] = await Promise.all([study.examples, `condition-${a.id}`, `condition-${b.id}`].map(load));
    r = [pearson(...found.map(each => each.scores.accessibility.subarray(0, train)))];
  }
  const ceiling = isNumber(a.reliability) && isNumber(b.reliability) ? Math.sqrt(a.reliability * b.reliability) : null;
  return r ? [...sentences, `Accessibility correlates at ${withInterval(r)} between the two, on the training split. The ceiling is ${decimals(ceiling)}.`] : sentences;
}

function pearson(a, b) {
  const [ma, mb] = [a, b].map(meanOf);
  let ab = 0, aa = 0, bb = 0;
  for (let i = 0; i < a.length; i++) {
    ab += (a[i] - ma) * (b[i] - mb);
    aa += (a[i] - ma) ** 2;
    bb += (b[i] - mb) ** 2;
  }
  return ab / Math.sqrt(aa * bb);
}
