// What every view uses: data files, controls, numbers and the examples' pictures.
"use strict";

const provided = new Map();
const requested = new Map();
window.pcbias = { provide: (name, value) => provided.set(name, value) };

/** Run a script of the folder once, and give the value that it provides. */
function load(name) {
  if (!requested.has(name)) {
    const loaded = new Promise((resolve, reject) => {
      const onerror = () => reject(missing(`explorer/${name}.js`));
      const onload = () => (provided.has(name) || (name === "plotly" && window.Plotly) ? resolve() : onerror());
      document.head.append(element("script", { src: `explorer/${name}.js`, onload, onerror }));
    });
    requested.set(name, loaded.then(() => unpack(provided.get(name))));
  }
  return requested.get(name);
}

/** Replace each packed array within a value by its numbers. */
async function unpack(value) {
  if (value?.constructor !== Object) return value;
  if ("packed" in value) {
    const text = atob(value.packed), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    const Kind = { u1: Uint8Array, "<f4": Float32Array, "<f8": Float64Array }[value.kind];
    return new Kind(await new Response(stream).arrayBuffer());
  }
  await Promise.all(Object.keys(value).map(async key => (value[key] = await unpack(value[key]))));
  return value;
}

/** A menu bound to a key of the address. Each option is a value and its label. */
function menu(key, label, options, alsoChanges = () => ({})) {
  const onchange = () => go({ ...alsoChanges(), [key]: select.value });
  const select = element("select", { name: key, onchange }, options.map(([value, text]) => new Option(text, value)));
  const read = (state, usual = options[0][0]) => {
    if (state.has(key) && !options.some(([value]) => value === state.get(key))) throw new Unknown(key, `“${label}” called`);
    return (select.value = state.get(key) ?? usual);
  };
  return { node: element("label", {}, label, select), read };
}

const button = (id, text, onclick, more = {}) => element("button", { id, type: "button", onclick, ...more }, text);
const linkTo = (text, state) => element("a", { href: `#${new URLSearchParams(state)}` }, text);
const controls = (...children) => element("div", { className: "controls" }, ...children);
const cell = (text, className = "") => element("td", { className }, text);
const heading = (text, className = "") => element("th", { className }, text);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return groups;
}

/** Replace a node's children, and leave the keyboard on the control that it was on. */
function refill(node, ...children) {
  const focused = node.contains(document.activeElement) && document.activeElement.id;
  node.replaceChildren(...children.flat());
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function table(headings, rows) {
  return element("table", {}, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, rows));
}

const isNumber = value => typeof value === "number" && !Number.isNaN(value);
const decimals = value => (isNumber(value) ? value.toFixed(3) : "n/a");
const signed = value => (isNumber(value) && value >= 0 ? "+" : "") + decimals(value);
const whole = n => n.toLocaleString("en");
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const meanOf = values => values.reduce((sum, value) => sum + value, 0) / values.length;
const hasBounds = ([, low, high] = []) => isNumber(low) && low < high;

function withInterval([value, low, high] = [], format = decimals) {
  return format(value) + (hasBounds([value, low, high]) ? ` [${format(low)}, ${format(high)}]` : "");
}

const splitOf = (examples, i) => (i < examples.train ? "train" : "test");

/** An example's image, as a window on the sheet that holds it. */
function picture({ sheets, names, file }, i) {
  if (!sheets) return null;
  const { across, suffix, width, height } = sheets, place = i % across ** 2, along = step => `${(100 * step) / (across - 1)}%`;
  const node = element("span", { className: `picture ${suffix === "png" ? "tiny" : ""}`, role: "img", ariaLabel: names[i] });
  const path = `explorer/${file}-${Math.floor(i / across ** 2)}.${suffix}`;
  node.style.background = `url("${path}") ${along(place % across)} ${along(Math.floor(place / across))} / ${100 * across}%`;
  node.style.setProperty("--shape", width / height);
  if (!requested.has(path)) requested.set(path, new Promise((onload, onerror) => element("img", { src: path, onload, onerror })));
  requested.get(path).catch(() => byId("notices").childElementCount || notice(missing(path)));
  return node;
}

async function wholeText({ texts, cut, textsPerFile, file }, i) {
  return cut[i] ? (await load(`${file}-texts-${Math.floor(i / textsPerFile)}`))[i % textsPerFile] : texts[i];
}
