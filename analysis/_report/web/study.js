// A study's file, as objects. grid_data.py writes it.

const RESULTS = {
  kappa: "κ at equal accuracy", loc: "LOC", loc_10: "LOC, 10 a side", fastest: "LOC, fastest 20%", test_loc: "LOC on test",
  forecast: "Forecast LOC", train_accuracy: "Training accuracy", test_accuracy: "Test accuracy",
};
const studies = new Map();

function* rowsOf(packed, width) {
  for (let start = 0; start < packed.length; start += width) yield Array.from(packed.subarray(start, start + width));
}

async function loadStudy(slug) {
  const file = await load(`study-${slug}`);
  if (studies.has(slug)) return studies.get(slug);
  const conditions = file.conditions.map((condition, place) => ({ ...condition, place, curve: [] }));
  const axes = file.axes.map(([name, values], place) => ({ name, values, place }));
  for (const [place, accuracy, ...kappa] of rowsOf(file.curves, 5)) conditions[place].curve.push({ accuracy, kappa });
  const pairs = Array.from(rowsOf(file.effects, 11), ([axis, a, b, ...numbers]) => ({
    axis: axes[axis], ends: [conditions[a], conditions[b]], change: numbers.slice(0, 3), changeOfLoc: numbers.slice(3, 6), span: numbers.slice(6),
  }));
  const findings = file.findings.map(finding => {
    const own = finding.pairs?.map(pair => ({ ...pair, ends: pair.ends.map(place => conditions[place]) }));
    return { ...finding, pairs: own, conditions: new Set(own?.flatMap(pair => pair.ends) ?? finding.conditions.map(place => conditions[place])) };
  });
  const rank = axis => (file.ranked.includes(axis.name) ? file.ranked.indexOf(axis.name) : axes.length);
  const ranked = axes.filter(axis => axis.values.length > 1).sort((a, b) => rank(a) - rank(b));
  return studies.set(slug, { ...file, slug, conditions, axes, pairs, findings, ranked }).get(slug);
}

/** The condition that a key of the address names, if it has that key. */
function conditionAt(study, state, key) {
  const found = study.conditions.find(condition => condition.id === state.get(key));
  if (state.has(key) && !found) throw new Unknown(key, "condition");
  return found;
}

/** κ and its interval at a training accuracy, as in the table matched_kappa. */
function kappaAt({ curve, span }, accuracy) {
  if (!curve.length || !isNumber(accuracy) || accuracy < span[0] || accuracy > span[1]) return [];
  const after = curve.find(point => point.accuracy >= accuracy) ?? curve.at(-1), before = curve.findLast(point => point.accuracy <= accuracy) ?? curve[0];
  const share = (accuracy - before.accuracy) / (after.accuracy - before.accuracy || 1);
  return before.kappa.map((value, end) => value + share * (after.kappa[end] - value));
}

const resultOf = (condition, result, accuracy) => (result === "kappa" ? kappaAt(condition, accuracy) : condition.results[result] ?? []);
const valueOf = (condition, axis) => condition.at[axis.place];
const settingOf = (axis, value) => (value ? `${axis.name}=${value}` : `no ${axis.name}`);
const isTrained = condition => condition.n !== undefined;

/** The pairs that a condition is in, as its twins: sound ones first, and then by the change in κ. */
function twinsOf(study, condition) {
  const twins = study.pairs.filter(pair => pair.ends.includes(condition))
    .map(({ axis, ends, change }) => ({ axis, twin: ends.find(end => end !== condition), size: Math.abs(change[0]) || 0 }));
  return twins.sort((a, b) => Boolean(a.twin.caveat) - Boolean(b.twin.caveat) || b.size - a.size);
}

/** The first columns of a CSV's row. */
function describe(study, condition) {
  return { condition: condition.id, ...Object.fromEntries(study.axes.map(axis => [axis.name, valueOf(condition, axis)])), caveat: condition.caveat ?? "" };
}

const curveRows = (study, conditions) =>
  conditions.flatMap(c => c.curve.map(({ accuracy, kappa }) => ({ ...describe(study, c), accuracy, ...asColumns("kappa", kappa) })));

function networksIn(conditions) {
  const sizes = conditions.map(condition => condition.counts.members), [least, most] = [Math.min(...sizes), Math.max(...sizes)];
  return sizes.length ? `${least < most ? `${least} to ` : ""}${counted(most, "network")} each` : "no networks";
}
