// One condition's curves, below the grid.

const NOT_DETAILED = "This grid is large, so only its central conditions have their details here. pcbias report --all-figures adds the rest.";

/** κ against accuracy, for conditions that each have a colour and a name. */
function drawKappa(plot, study, lines) {
  const traces = lines.flatMap(([{ curve }, color, name]) => banded(curve.map(point => point.accuracy), [0, 1, 2].map(end => curve.map(point => point.kappa[end])), color, name));
  const conditions = lines.map(([condition]) => condition), names = lines.map(([c, , name]) => (name ? `${name}: ` : "") + c.name).join(". ");
  const caption = `${study.title}, ${networksIn(conditions)}, with 95% intervals. ${names}.`;
  return plot.draw({ traces, layout: axesOf({ title: "Training accuracy" }, { title: "κ" }), rows: () => curveRows(study, conditions), caption });
}

async function showCondition(node, condition, study) {
  node.querySelectorAll(".plot").forEach(Plotly.purge);
  if (!condition || !isTrained(condition)) return node.replaceChildren();
  const found = condition.detailed && (await load(`condition-${condition.id}`)), state = { study: study.slug, a: condition.id };
  const links = [
    study.conditions.filter(isTrained).length > 1 && linkTo(twinsOf(study, condition).length ? "Compare it with its twin" : "Compare it with another", { view: "compare", ...state }),
    found && study.examples && linkTo("Its examples", { view: "examples", ...state }),
    button("close-condition", "Close", () => go({ condition: null }), { className: "link" }),
  ].filter(Boolean).flatMap(link => [" · ", link]);
  const panels = element("div", { className: "panels" }), caveat = condition.caveat ? ` Training is ${condition.caveat}.` : "";
  node.replaceChildren(
    element("h3", { tabIndex: -1 }, condition.name),
    element("p", {}, `LOC ${withInterval(condition.results.loc)}, with ${counted(condition.n, "network")} a side.${caveat}`, links),
    panels, found ? "" : element("p", { className: "quiet" }, NOT_DETAILED));
  explain(node);
  const labels = { kappa: "κ by accuracy", ...(found && { accuracy: "Accuracy by epoch", "so-far": "LOC by epoch" }) };
  for (const what of Object.keys(found?.convergence ?? {})) labels[what] = `The ${what} along the PCs`;
  const plots = Object.fromEntries(Object.entries(labels).map(([name, label]) => [name, chart(name, label, "short")]));
  panels.append(...Object.values(plots).map(plot => plot.node));
  await drawKappa(plots.kappa, study, [[condition, INK]]);
  if (found) await drawDetails(plots, found, `${study.title}: ${condition.name}, ${counted(condition.counts.members, "network")}.`);
}

async function drawDetails(plots, found, about) {
  const caption = `${about} The bands are 95% intervals.`, epoch = { title: "Epoch" };
  const splits = Object.entries(found.accuracy).map(([split, [mean, half]]) =>
    [split, [0, -1, 1].map(sign => mean.map((value, i) => (sign && half[i] === null ? null : value + sign * half[i])))]);
  await plots.accuracy.draw({
    traces: splits.flatMap(([split, ends], i) => banded(ends[0].map((_, e) => e), ends, [INK, GREY][i], split)), layout: axesOf(epoch, { title: "Accuracy" }), caption,
    rows: () => splits.flatMap(([split, ends]) => ends[0].map((_, e) => ({ split, epoch: e, ...asColumns("accuracy", ends.map(end => end[e])) }))),
  });
  await plots["so-far"].draw({
    traces: banded(found.epochs, found.loc, INK), layout: axesOf(epoch, { title: "LOC so far" }), caption,
    rows: () => found.epochs.map((e, i) => ({ epoch: e, ...asColumns("r", found.loc.map(end => end[i])) })),
  });
  for (const [what, [x, steps, shares]] of Object.entries(found.convergence)) {
    const y = { title: `${what === "spread" ? "Spread" : "Distance"}, share of start`, rangemode: "tozero" };
    const legend = { orientation: "v", x: 1, yref: "paper", title: { text: "Step" } };
    await plots[what].draw({
      traces: shares.map((own, i) => ({ x, y: own, name: `${steps[i]}`, mode: "lines", line: { color: VIRIDIS[i] } })), caption: about,
      layout: { ...axesOf({ title: "PC of the raw data", type: "log", dtick: 1 }, y), legend },
      rows: () => shares.flatMap((own, i) => own.map((share, j) => ({ step: steps[i], pc: x[j], [what]: share }))),
    });
  }
}
