// Shows the view that the address names. page.js calls it.

const STUDY_VIEWS = { grid: gridView, compare: compareView, examples: examplesView };
let mounted = null;

showView = async (view, state) => {
  const [key, other] = view === "review" ? ["audit", "study"] : ["study", "audit"], choice = byId(key), stage = byId("view");
  byId(other).closest("div").hidden = true;
  choice.closest("div").hidden = choice.length < 2;
  choice.value = state.get(key) ?? choice.options[0].value;
  const id = choice.value;
  const clear = () => {
    for (const area of stage.querySelectorAll(".plot")) Plotly.purge(area);
    stage.replaceChildren();
    mounted = null;
  };
  try {
    if (!id) throw new Unknown(key, view === "review" ? "audit" : "sweep");
    if (mounted?.key !== `${view} ${id}`) {
      clear();
      stage.append(element("p", { className: "quiet" }, "Loading…"));
      const study = view !== "review" && (await Promise.all([loadStudy(id), load("plotly")]))[0];
      mounted = { key: `${view} ${id}`, update: await (study ? STUDY_VIEWS[view](study, stage) : reviewView(id, stage)) };
    }
    await mounted.update(state);
  } catch (error) {
    clear();
    throw error;
  }
};

byId("study").onchange = event => go({ ...withoutStudy(), study: event.target.value });
byId("audit").onchange = event => go({ audit: event.target.value, item: null });
