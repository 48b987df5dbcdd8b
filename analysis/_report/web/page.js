// The address, which holds all that the reader has chosen, and the moves between views.
// It is part of index.html, so the findings work without the rest of the folder.
"use strict";

const byId = id => document.getElementById(id);
const FINDINGS_KEYS = /^(section|open|filter\..*|order\..*)$/;
// A link into a view starts it afresh, and leaves the other views as they were.
const KEYS_OF = {
  grid: /^(plot|x|y|down|colour|col|row|at|finding|condition|not\..*)$/,
  compare: /^(a|b|compare\..*)$/,
  examples: /^(a|b|examples\..*)$/,
  review: /^(audit|item|all)$/,
};
const scrolledTo = new Map();  // By view.
let updating = Promise.resolve();
let showView = null;  // explorer.js sets it.

function address() {
  const hash = location.hash.slice(1);
  return new URLSearchParams(hash && !hash.includes("=") ? `section=${hash}` : hash);
}

const viewOf = state => state.get("view") ?? "findings";

/** The address with some keys changed. A null removes its key. */
function changed(changes) {
  const state = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) state.delete(key);
    else state.set(key, value);
  }
  return `#${state}`;
}

/** `replace` adds no step to the history. `scroll` is called once the view is drawn. */
function go(changes, { replace = false, scroll = () => {} } = {}) {
  rememberScroll();
  if (replace) history.replaceState(history.state, "", changed(changes));
  else history.pushState(null, "", changed(changes));
  update(scroll);
}

function without(test) {
  return Object.fromEntries([...address().keys()].filter(test).map(key => [key, null]));
}

/** What a change of sweep removes. */
const withoutStudy = () => without(key => key !== "view" && !FINDINGS_KEYS.test(key) && !KEYS_OF.review.test(key));

function follow(link) {
  const hash = link.getAttribute("href").slice(1), wanted = new URLSearchParams(hash), { view } = link.dataset;
  if (view) return go({ view }, { scroll: () => scrollTo(0, scrolledTo.get(view) ?? 0) });
  if (!hash.includes("=")) return go({ view: null, section: hash }, { scroll: scrollToSection });
  const elsewhere = wanted.has("study") && wanted.get("study") !== (address().get("study") ?? byId("study").options[0].value);
  const cleared = elsewhere ? withoutStudy() : without(key => KEYS_OF[viewOf(wanted)].test(key));
  go({ ...cleared, ...Object.fromEntries(wanted) }, { scroll: () => scrollTo(0, 0) });
}

function rememberScroll() {
  if (document.body.dataset.shown !== location.hash) return;
  scrolledTo.set(viewOf(address()), scrollY);
  if (history.state?.scroll !== scrollY) history.replaceState({ scroll: scrollY }, "");
}

/** After Back, Forward or a reload, the place that the reader left. */
function arrive() {
  const place = history.state?.scroll;
  update(() => (place === undefined ? scrollToSection() : scrollTo(0, place)));
}

/** A key of the address that names nothing in this report. */
class Unknown extends Error {
  constructor(key, what = key) {
    super(`This report has no ${what} “${address().get(key)}”. The link may be from another report, or from an earlier version of this one.`);
    this.key = key;
  }
}

function notice(error) {
  const onclick = () => go(error.key === "study" ? withoutStudy() : { [error.key]: null });
  const remedy = error.key ? [" ", element("button", { onclick }, "Go on without it")] : [];
  byId("notices").append(element("p", { role: "alert", className: "notice" }, error.message, remedy));
}

const missing = path => new Error(`${path} is missing or damaged. Keep the report's folder whole, or write it again with pcbias report.`);

/** One update at a time, and none for an address that has been left. */
function update(scroll) {
  const wanted = location.hash;
  delete document.body.dataset.shown;
  updating = updating.then(async () => {
    if (wanted === location.hash) await show(address()).catch(notice);
    scroll();
    if (wanted === location.hash) document.body.dataset.shown = wanted;
  });
}

async function show(state) {
  const view = viewOf(state), tabs = [...(byId("views")?.children ?? [])];
  for (const tab of tabs) {
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
    tab.href = changed({ view: tab.dataset.view });
  }
  const known = view === "findings" || tabs.some(tab => tab.dataset.view === view);
  byId("explorer").hidden = !(byId("findings").hidden = known && view !== "findings" && Boolean(showView));
  byId("notices").replaceChildren();
  if (tabs.length && !showView) notice(new Error(`Only the findings can be shown, and no file can be saved. ${missing("explorer/explorer.js").message}`));
  if (!known) notice(new Unknown("view"));
  await (byId("findings").hidden ? showView(view, state) : showFindings(state));
}

/** Strings among the children become text, and never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(child => child !== null));
  return made;
}

function enlarge(...children) {
  const dialog = byId("enlarged");
  dialog.replaceChildren(element("button", { onclick: () => dialog.close() }, "Close"), ...children);
  dialog.showModal();
}

history.scrollRestoration = "manual";
let resting;
addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(rememberScroll, 150);
});
addEventListener("popstate", arrive);
addEventListener("load", arrive);
addEventListener("click", event => {
  const link = event.target.closest("a[href^='#']");
  if (event.target === byId("enlarged")) event.target.close();
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  follow(link);
});
const isNarrow = () => matchMedia("(max-width: 60rem)").matches;
document.querySelector(".side").open = !isNarrow();
byId("views")?.removeAttribute("hidden");
