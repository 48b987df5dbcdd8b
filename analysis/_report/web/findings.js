// The findings: parts that open, tables that filter and sort, figures, and terms with their meanings.

const parts = new Map([...document.querySelectorAll("details.part")].map(part => [part.querySelector("h3").id, part]));
const tables = [...document.querySelectorAll(".table")].map(sortedAndFiltered);

/** The address lists the parts that the reader has opened or closed. */
const toggledParts = () => [...parts].filter(([, part]) => part.open !== "open" in part.dataset).map(([id]) => id).join(" ") || null;

function showFindings(state) {
  const toggled = new Set(state.get("open")?.split(" "));
  for (const [id, part] of parts) part.open = toggled.has(id) !== "open" in part.dataset;
  for (const showTable of tables) showTable(state);
  if (state.has("section") && !byId(state.get("section"))) throw new Unknown("section");
}

function scrollToSection() {
  const heading = !byId("findings").hidden && byId(address().get("section"));
  if (!heading) return scrollTo(0, 0);
  if (parts.has(heading.id)) parts.get(heading.id).open = true;
  history.replaceState(history.state, "", changed({ open: toggledParts() }));
  heading.scrollIntoView();
  update(() => {});
}

for (const part of parts.values()) {
  part.ontoggle = () => toggledParts() !== address().get("open") && go({ open: toggledParts() }, { replace: true });
}

/** Wires up a table, and returns the function that shows it as the address asks. */
function sortedAndFiltered(box) {
  const rows = [...box.querySelector("tbody").rows], headings = [...box.querySelectorAll("th")], search = box.querySelector("input");
  const [filterKey, orderKey] = [`filter.${box.id}`, `order.${box.id}`];
  let filter = null, order = null;
  search?.addEventListener("input", () => go({ [filterKey]: search.value || null }, { replace: true }));
  headings.forEach((heading, column) => {
    const onclick = () => go({ [orderKey]: order === `${column}` ? `-${column}` : column }, { replace: true });
    heading.append(element("button", { onclick }, ...heading.childNodes));
  });
  return state => {
    if (search && filter !== state.get(filterKey)) {
      filter = state.get(filterKey);
      if (document.activeElement !== search) search.value = filter ?? "";
      filterRows(rows, filter ?? "");
      box.querySelector("[role=status]").textContent = filter ? `${rows.filter(row => !row.hidden).length} of ${rows.length} rows` : "";
    }
    if (order === state.get(orderKey)) return;
    order = state.get(orderKey);
    const column = order && Math.abs(order), sign = order?.startsWith("-") ? -1 : 1;
    headings.forEach((heading, i) => (heading.ariaSort = i !== column ? null : sign > 0 ? "ascending" : "descending"));
    const text = row => row.cells[column]?.dataset.value ?? row.cells[column]?.textContent ?? "";
    box.querySelector("tbody").append(...rows.toSorted((a, b) => {
      const x = parseFloat(text(a)), y = parseFloat(text(b));
      return isNaN(x) - isNaN(y) || sign * (x - y || text(a).localeCompare(text(b)));
    }));
  };
}

/** Keeps the rows that show every word. A whole `key=value` matches only itself, so lr=0.1 isn't lr=0.15. */
function filterRows(rows, filter) {
  const texts = rows.map(row => ` ${row.dataset.name ?? ""} ${[...row.cells].map(cell => cell.textContent).join(" ")} `.toLowerCase());
  const words = filter.toLowerCase().split(/\s+/).map(word => (word.includes("=") && texts.some(text => text.includes(` ${word} `)) ? ` ${word} ` : word));
  rows.forEach((row, i) => (row.hidden = !words.every(word => texts[i].includes(word))));
}

for (const image of document.querySelectorAll("main img")) {
  const open = () => enlarge(element("img", { src: image.src, alt: image.alt, className: image.closest(".gallery") ? "thumbnail" : "" }), image.closest("li")?.title ?? "");
  Object.assign(image, { tabIndex: 0, onclick: open, onkeyup: event => event.key === "Enter" && open() });
}

// A browser opens a PNG on disk in place of saving it, so the page's own copy is saved.
for (const link of document.querySelectorAll(".saving a[href$='.png']")) {
  const name = decodeURIComponent(link.getAttribute("href").split("/").at(-1));
  const copies = [...document.querySelectorAll(".saving a")].filter(other => other.href === link.href);
  const image = copies.map(other => other.closest("figure, details").querySelector("img")).find(Boolean);
  link.onclick = event => image && (event.preventDefault(), element("a", { href: image.src, download: name }).click());
}

const TERMS = [...document.querySelectorAll(".terms dt")].map(term => ({
  words: new RegExp(term.dataset.words), meaning: `${term.textContent}: ${term.nextElementSibling.textContent}`,
}));

/** Marks the first use of each term in each paragraph, so that a pointer, a tap or the keyboard shows its meaning. */
function explain(root) {
  for (const heading of root.querySelectorAll("th")) {
    heading.title = TERMS.filter(({ words }) => words.test(heading.textContent)).map(term => term.meaning).join("\n");
  }
  for (const block of root.querySelectorAll("p:not(.headline), .findings li, figcaption")) {
    const left = new Set(TERMS), texts = document.createTreeWalker(block, NodeFilter.SHOW_TEXT);
    for (let text; (text = texts.nextNode()); ) {
      if (text.parentNode.closest("a, button, code, dfn")) continue;
      const [term, match] = [...left].map(each => [each, each.words.exec(text.data)]).filter(([, found]) => found).sort((a, b) => a[1].index - b[1].index)[0] ?? [];
      if (!term) continue;
      const word = text.splitText(match.index), mark = element("dfn", { tabIndex: 0, ariaDescription: term.meaning });
      word.splitText(match[0].length);
      word.replaceWith(mark);
      mark.append(word);
      left.delete(term);
    }
  }
}

function showMeaning({ target }) {
  const tip = byId("meaning"), term = target.closest?.("dfn");
  tip.hidden = !term;
  if (!term) return;
  const { left, bottom } = term.getBoundingClientRect();
  tip.textContent = term.ariaDescription;
  tip.style.left = `${Math.max(8, Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${bottom + scrollY + 4}px`;
}

explain(byId("findings"));
for (const event of ["pointerover", "focusin"]) addEventListener(event, showMeaning);
addEventListener("keydown", event => event.key === "Escape" && (byId("meaning").hidden = true));
