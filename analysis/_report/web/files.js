// Files that the reader takes away, and the one that they bring back.

// An apostrophe stops a spreadsheet from running text as a formula.
const isFormula = text => /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text);

function save(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The rows are objects, and the first one's keys are the columns unless those are given. */
function saveCsv(name, rows, columns = Object.keys(rows[0] ?? {})) {
  const text = value => `"${isFormula(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
  const field = value => (typeof value === "string" ? value && text(value) : isNumber(value) ? Number(value.toPrecision(7)) : "");
  const header = columns.map(column => (/^\w+$/.test(column) ? column : text(column)));
  const lines = [header, ...rows.map(row => columns.map(column => field(row[column])))];
  save(`${name}.csv`, lines.map(line => `${line.join()}\n`).join(""), "text/csv");
}

/** The rows of what `saveCsv` wrote, each with the number of its line. */
function readCsv(content) {
  const rows = [];
  let cells = [], line = 1, start = 1;
  for (const [all, quoted, bare, end] of content.matchAll(/(?:"((?:[^"]|"")*)"|([^,\r\n]*))(,|\r?\n|\r|$)/gy)) {
    const text = quoted?.replaceAll('""', '"') ?? bare;
    cells.push(text.startsWith("'") && isFormula(text.slice(1)) ? text.slice(1) : text);
    line += all.split("\n").length - 1;
    if (end === ",") continue;
    if (cells.some(Boolean)) rows.push({ cells, line: start });
    [cells, start] = [[], line];
  }
  return rows;
}

/** An interval as three columns. */
const asColumns = (name, [value, low, high] = []) => ({ [name]: value, [`${name}_low`]: low, [`${name}_high`]: high });
