// The review of an audit's flagged labels. It ends in a file that --relabel takes.

const DROP = -1, QUEUE = 48;

/** What the reader has decided about one dataset, kept in the browser's storage.
 *
 * `labels` has a class's number, or DROP, by the example's place. `earlier` has the rows of an imported
 * file, which are exported again even if these data have those corrections already.
 */
function decisionsOf(examples) {
  const key = `pcbias review ${examples.file}`;
  let kept = { labels: {}, earlier: [] }, failed = false;
  const read = () => {
    try {
      const stored = failed ? null : JSON.parse(localStorage.getItem(key));  // Another tab may have written.
      if (stored?.labels && stored.earlier) kept = stored;
    } catch (error) {
      failed = !(error instanceof SyntaxError);
    }
    return kept;
  };
  const change = edit => {
    edit(read());
    try {
      localStorage.setItem(key, JSON.stringify(kept));
    } catch {
      failed = true;
    }
  };
  return { read, change, failed: () => failed };
}

async function reviewView(id, root) {
  const review = await load(`review-${id}`), examples = await load(review.examples), { classes, names } = examples;
  const decisions = decisionsOf(examples), undone = [], file = `relabel-${review.dataset.replace(/[^\w.-]+/g, "_")}`;
  const ranks = new Map(Array.from(review.place, (place, rank) => [place, rank]));
  const sizeOf = state => (state.has("all") ? review.place.length : review.flagged);
  const decidedAt = (rank, { labels } = decisions.read()) => labels[review.place[rank]];
  const firstUndecided = (size, from = 0) => {
    const kept = decisions.read();
    for (let step = 0; step < size; step++) if (decidedAt((from + step) % size, kept) === undefined) return (from + step) % size;
    return Math.min(from, size - 1);
  };
  const current = () => (address().has("item") ? address().get("item") - 1 : firstUndecided(sizeOf(address())));
  const move = rank => go({ item: Math.max(0, Math.min(sizeOf(address()) - 1, rank)) + 1 }, { replace: true });
  const set = (rank, label) => decisions.change(({ labels }) => (label === undefined ? delete labels[review.place[rank]] : (labels[review.place[rank]] = label)));
  const decide = labelOf => {
    const rank = current();
    undone.push([rank, decidedAt(rank)]);
    set(rank, labelOf(rank));
    move(rank + 1);
  };
  const other = element("input", { name: "other", autocomplete: "off", placeholder: "Another class", ariaLabel: "Another class" });
  const actions = [
    ["a", "accept", "Accept the suggestion", () => decide(rank => review.suggested[rank])],
    ["k", "keep", "Keep the label", () => decide(rank => review.label[rank])],
    ["d", "drop", "Drop the example", () => decide(() => DROP)],
    ["c", "change", "Change", () => other.focus()],
    ["ArrowLeft", "back", "Previous", () => move(current() - 1)],
    ["ArrowRight", "on", "Next", () => move(current() + 1)],
    ["n", "undecided", "Next undecided", () => move(firstUndecided(sizeOf(address()), current() + 1))],
    ["u", "undo", "Undo", () => undone.length && (set(...undone.at(-1)), undone.at(-1)[0] < sizeOf(address()) ? move(undone.pop()[0]) : go({ all: 1, item: undone.pop()[0] + 1 }))],
  ];
  const buttons = actions.map(([key, name, text, act]) =>
    button(name, [element("kbd", {}, { ArrowLeft: "←", ArrowRight: "→" }[key] ?? key.toUpperCase()), ` ${text}`], act));
  const said = element("p", { id: "said", role: "status", className: "verdict not" });
  const submit = event => {
    event.preventDefault();
    const found = classesLike(classes, other.value);
    if (!other.value) return other.focus();
    said.textContent = found.length === 1 ? "" : found.length ? `${found.length} classes start with “${other.value}”. Type more of the name.` : `There is no class “${other.value}”.`;
    if (found.length !== 1) return;
    other.value = "";
    other.blur();
    decide(() => found[0]);
  };
  other.setAttribute("list", "classes");
  Object.assign(buttons[3], { type: "submit", onclick: null });
  const form = element("form", { className: "controls", onsubmit: submit }, buttons[3], other, element("datalist", { id: "classes" }, classes.map(name => new Option(name))));

  const chooser = element("input", { id: "import", type: "file", accept: ".csv", hidden: true, onchange: async () => {
    try {
      const rows = correctionsIn(await chooser.files[0].text());
      decisions.change(kept => importCorrections(kept, rows, examples));
      go({}, { replace: true });
    } catch (error) {
      notice(new Error(`${chooser.files[0].name} wasn't imported: ${error.message}`));
    }
    chooser.value = "";
  } });
  const exportAll = () => {
    const rows = corrections(decisions.read(), examples, place => review.label[ranks.get(place)]);
    saveCsv(file, rows, rows.some(row => row.split) ? ["name", "label", "split"] : ["name", "label"]);
  };
  const all = element("input", { type: "checkbox", name: "all", onchange: () => go({ all: all.checked ? 1 : null, item: null }) });
  const bar = element("progress", { max: Math.max(1, review.flagged) }), progress = element("span", { id: "progress", role: "status" });
  const shown = element("div"), about = element("div", { id: "about", ariaLive: "polite" }), queue = element("ul", { className: "gallery queue" }), pager = controls();
  const card = element("div", { id: "card", className: "card" }, shown, element("div", {}, about, controls(buttons.slice(0, 3)), form, said, controls(buttons.slice(4))));
  root.replaceChildren(
    element("p", {}, bar, " ", progress), card,
    controls(button("export", "Export the corrections", exportAll, { className: "button" }), button("choose-file", "Import earlier ones", () => chooser.click()), chooser,
      element("label", { className: "ticked" }, all, "Go on past the flagged labels")),
    element("p", { className: "quiet" }, "To train on the corrections, add ", element("code", {}, `--relabel ${file}.csv`), " to the command. ",
      "If this run had a --relabel file, import that first, so that the new one has both. Your progress is kept in this browser."),
    queue, pager);
  document.onkeydown = event => {  // It must never return false, which would swallow the key.
    if (!card.isConnected || !card.offsetParent || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input:not([type=checkbox]), select")) return event.key === "Escape" ? event.target.blur() : undefined;
    const action = actions.find(([key]) => key.toLowerCase() === event.key.toLowerCase());
    // A held key would decide many examples unseen.
    if (action && (!event.repeat || event.key.startsWith("Arrow"))) event.preventDefault(), action[3]();
  };

  const inWords = (rank, label) => (label === undefined ? "undecided" : label === DROP ? "dropped" : label === review.label[rank] ? "kept" : `changed to ${classes[label]}`);
  return async state => {
    const size = sizeOf(state), rank = current(), kept = decisions.read(), place = review.place[rank];
    if (state.has("item") && !(Number.isInteger(rank) && rank >= 0 && rank < size)) throw new Unknown("item", "flagged label");
    if (decisions.failed()) notice(new Error("This browser won't store your progress, so export it before you leave."));
    const decided = Object.entries(kept.labels).map(([key, label]) => [ranks.get(Number(key)), label]), tally = test => whole(decided.filter(test).length);
    all.checked = state.has("all");
    bar.value = decided.filter(([own]) => own < review.flagged).length;
    progress.textContent = !review.flagged && !decided.length ? "No label is flagged." : `${whole(bar.value)} of ${counted(review.flagged, "flagged label")} reviewed: ` +
      `${tally(([own, label]) => label !== DROP && label !== review.label[own])} changed, ${tally(([own, label]) => label === review.label[own])} kept, ${tally(([, label]) => label === DROP)} dropped.`;
    card.hidden = queue.hidden = !size;
    pager.hidden = size <= QUEUE;
    if (!size) return;
    shown.replaceChildren(examples.texts ? element("div", { className: "text", tabIndex: 0 }, await wholeText(examples, place)) : picture(examples, place) ?? "");
    about.replaceChildren(
      element("h3", {}, names[place]),
      element("p", { className: "quiet" }, `${whole(rank + 1)} of ${whole(size)}, in the ${place < examples.train ? "training" : "test"} split${rank < review.flagged ? "" : ", not flagged"}. `,
        `Networks that never saw it give its label a probability of ${decimals(review.held_out_confidence[rank])}.`),
      element("p", {}, "Labelled ", element("b", { id: "label" }, classes[review.label[rank]]), ", suggested ", element("b", { id: "suggested" }, classes[review.suggested[rank]])),
      element("p", {}, "It is ", element("strong", { id: "decision" }, inWords(rank, decidedAt(rank, kept))), "."));
    const start = rank - (rank % QUEUE), open = own => (move(own), card.scrollIntoView({ block: "nearest" }));
    refill(queue, Array.from({ length: Math.min(QUEUE, size - start) }, (_, i) => {
      const own = start + i, at = review.place[own], label = decidedAt(own, kept);
      return element("li", { className: label === undefined ? "" : "decided", ariaCurrent: own === rank ? "true" : null }, button(`item-${own + 1}`, [
        examples.texts ? element("q", {}, examples.texts[at].slice(0, 120)) : picture(examples, at) ?? element("span", {}, names[at]),
        element("b", {}, classes[review.label[own]]), element("i", {}, label === undefined ? `${classes[review.suggested[own]]}?` : inWords(own, label)),
      ], () => open(own), { className: "bare", title: names[at] }));
    }));
    refill(pager, button("previous", "Previous page", () => move(start - QUEUE)), button("next", "Next page", () => move(start + QUEUE)), `Page ${start / QUEUE + 1} of ${whole(Math.ceil(size / QUEUE))}`);
  };
}

/** The numbers of the classes that some typing may mean: the one with that name, or those that start with it. */
function classesLike(classes, typed) {
  const lower = typed.trim().toLowerCase(), those = test => classes.flatMap((name, i) => (test(name) ? [i] : []));
  const tests = [name => name === typed, name => name.toLowerCase() === lower, name => lower && name.toLowerCase().startsWith(lower)];
  return tests.map(those).find(found => found.length) ?? [];
}

const placesByName = examples => (examples.places ??= groupBy(examples.names.keys(), i => examples.names[i]));
const placesOf = (examples, { name, split }) => (placesByName(examples).get(name) ?? []).filter(i => !split || splitOf(examples, i) === split);

/** The rows of the file. `split` is given only for a name that both splits have. */
function corrections({ labels, earlier }, examples, labelOf) {
  const imported = new Set(earlier.flatMap(row => placesOf(examples, row)));
  const rows = Object.entries(labels).map(([key, label]) => [Number(key), label]).filter(([i, label]) => label !== labelOf(i) || imported.has(i)).map(([i, label]) => {
    const name = examples.names[i];
    return { name, label: examples.classes[label] ?? "", split: placesOf(examples, { name }).length > 1 ? splitOf(examples, i) : "" };
  });
  return [...earlier.filter(row => !placesOf(examples, row).length), ...rows];
}

function correctionsIn(content) {
  const [header, ...rows] = readCsv(content), [name, label, split] = ["name", "label", "split"].map(column => header?.cells.indexOf(column) ?? -1);
  if (name < 0 || label < 0) throw new Error("it needs the columns name and label, separated by commas.");
  return rows.map(({ cells, line }) => ({ name: cells[name] ?? "", label: cells[label] ?? "", split: cells[split] ?? "", line }));
}

/** An example that these data lack is accepted only as dropped, since the file may be why they lack it. */
function importCorrections(kept, rows, examples) {
  const found = rows.map(row => {
    const places = placesOf(examples, row), label = row.label ? examples.classes.indexOf(row.label) : DROP;
    if (row.label && label < 0) throw new Error(`line ${row.line} has the label “${row.label}”, which is no class.`);
    if (places.length > 1 || (row.label && !places.length)) throw new Error(`line ${row.line} names “${row.name}”, which ${places.length ? "several examples are" : "no example is"} called.`);
    return [places[0], label];
  });
  for (const [place, label] of found) if (place !== undefined) kept.labels[place] = label;
  kept.earlier = [...new Map([...kept.earlier, ...rows].map(row => [`${row.split} ${row.name}`, row])).values()];
}
