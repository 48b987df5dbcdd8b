// What every view uses: the address, data files, elements and controls.
"use strict";

const address = () => new URLSearchParams(location.hash.slice(1));

/** Change some keys of the address, which is all the state that the views have. */
function go(changes, { replace = false } = {}) {
  const state = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) state.delete(key);
    else state.set(key, value);
  }
  if (replace) location.replace(`#${state}`);
  else location.hash = state;
}

const provided = new Map();
const requested = new Map();
window.pcbias = { provide: (name, value) => provided.set(name, value) };

/** Run a script of the folder once, and give the value that it provides. */
function load(name) {
  if (!requested.has(name)) {
    const loaded = new Promise((onload, reject) => {
      const onerror = () => reject(new Error(`explorer/${name}.js is missing. Keep the report's folder whole.`));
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
    const Kind = value.kind === "u1" ? Uint8Array : Float32Array;
    return new Kind(await new Response(stream).arrayBuffer());
  }
  await Promise.all(Object.keys(value).map(async key => (value[key] = await unpack(value[key]))));
  return value;
}

/** Strings among the children become text, and never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(child => child !== null));
  return made;
}

/** A menu bound to a key of the address. Each option is a value and its label. */
function menu(key, label, options, usual = options[0][0], alsoChanges = {}) {
  const onchange = () => go({ [key]: select.value, ...alsoChanges });
  const select = element("select", { name: key, onchange }, options.map(([value, text]) => new Option(text, value)));
  const read = state => (select.value = options.some(([value]) => value === state.get(key)) ? state.get(key) : usual);
  return { node: element("label", {}, label, select), read };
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
const counted = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

function withInterval([value, low, high] = []) {
  return decimals(value) + (isNumber(low) && low < high ? ` [${decimals(low)}, ${decimals(high)}]` : "");
}
