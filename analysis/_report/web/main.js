// Shows the view that the address names.

const VIEWS = new Map([
  ["grid", gridView],
  ["compare", (study, root) => examplesView(study, root, true)],
  ["examples", (study, root) => examplesView(study, root, false)],
]);
const [tabs, explorer, findings, studies, stage] = ["views", "explorer", "findings", "study", "view"].map(id => document.getElementById(id));
let mounted = null, updating = Promise.resolve();

async function show() {
  const state = address(), view = VIEWS.has(state.get("view")) ? state.get("view") : "findings";
  studies.value = state.get("study");
  studies.selectedIndex = Math.max(0, studies.selectedIndex);
  for (const tab of tabs.children) {
    const kept = ["a", "b"].filter(key => state.has(key)).map(key => [key, state.get(key)]);
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
    tab.href = `#${new URLSearchParams([["view", tab.dataset.view], ["study", studies.value], ...kept])}`;
  }
  const returning = findings.hidden;
  explorer.hidden = !(findings.hidden = view !== "findings");
  if (view === "findings") return returning && document.getElementById(location.hash.slice(1))?.scrollIntoView();

  const slug = studies.value, [study] = await Promise.all([load(`study-${slug}`), load("plotly")]);
  if (mounted?.key !== `${view} ${slug}`) {
    stage.querySelectorAll(".plot").forEach(Plotly.purge);
    mounted = null;
    if (view !== "grid" && !study.examples) throw new Error("This report doesn't list these examples. pcbias scores writes them all to a file.");
    mounted = { key: `${view} ${slug}`, update: VIEWS.get(view)(Object.assign(study, { slug }), stage) };
    scrollTo(0, 0);
  }
  await mounted.update(state);
}

/** One update at a time, and none for an address that has been left. */
function update() {
  const wanted = location.hash;
  updating = updating.then(async () => {
    if (wanted !== location.hash) return;
    await show().catch(error => {
      mounted = null;
      stage.replaceChildren(element("p", { role: "alert" }, error.message));
    });
    document.body.dataset.shown = wanted;
  });
}

studies.onchange = () => (location.hash = new URLSearchParams({ view: address().get("view"), study: studies.value }));
tabs.hidden = false;
addEventListener("hashchange", update);
update();
