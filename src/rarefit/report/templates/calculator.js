// The operations of the model's formulas. A value that may not be missing is NaN, and so is its risk.
const { max, log: ln } = Math;
const sum = (...parts) => parts.reduce((total, part) => total + part);
const lines = sum;
const times = (a, b) => a * b;
const over = (a, b) => a / b;
const cube = x => x ** 3;
const exp = x => Math.exp(Math.min(max(x, -500), 500));
const softplus = x => (x > 500 ? x : ln(1 + exp(x)));
const nth_largest = (n, ...parts) => (parts.some(isNaN) ? NaN : parts.sort((a, b) => b - a)[n - 1]);
const places = list => [...list.keys()];
const surface = (i, j, table) => interpolate(i, places(table), table.map(row => interpolate(j, places(row), row)));

function interpolate(x, knots, heights) {
  const k = knots.findIndex(knot => !(x > knot));
  if (k < 1) return isNaN(x) ? NaN : heights.at(k);
  return heights[k - 1] + ((heights[k] - heights[k - 1]) * (x - knots[k - 1])) / (knots[k] - knots[k - 1]);
}

const POSITION = new Map(FIELDS.map((field, k) => [field.name, k]));
const MOST_EFFECTS = 10;

// `entries` has a number, a level or null for each field.
function risks(entries) {
  const value = name => entries[POSITION.get(name)] ?? FIELDS[POSITION.get(name)].blank ?? NaN;
  const missing = name => Number(entries[POSITION.get(name)] === null);
  return model(value, missing, (name, level) => (Number.isNaN(value(name)) ? NaN : Number(value(name) === level)));
}

const number = x => (typeof x === "number" ? String(Number(x.toPrecision(12))) : x);
const bound = x => String(Math.abs(x) < 1000 ? Number(x.toPrecision(4)) : Math.round(x));
const shown = entry => (entry === "(other)" ? "another level" : entry === "(missing)" ? "unknown" : number(entry));

function percent(risk) {
  if (risk < 0.001 || risk > 0.999) return risk < 0.5 ? "<0.1%" : ">99.9%";
  return isNaN(risk) ? "–" : `${(100 * risk).toFixed(1)}%`;
}

// What a field holds, what to say under it, and whether that is a warning.
function read(field, text) {
  const range = "low" in field && !field.binary ? `${bound(field.low)} to ${bound(field.high)}` : "";
  const blank = field.blank === null ? "Needed" : `Blank counts as ${field.marked ? "unknown" : shown(field.blank)}`;
  if (text === "") return { entry: null, hint: range ? `${range}. ${blank}` : blank };
  if (field.levels) return { entry: text, hint: "" };
  const plain = /^[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?$/i.test(text) && !/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text);
  if (!plain) return { entry: NaN, hint: "Type a plain number, such as 1250 or 1.25", doubtful: true };
  const entry = Number(text.replace(",", "."));
  if (field.codes.includes(entry)) return { entry: null, hint: `A code for a missing value. ${blank}`, doubtful: true };
  const doubtful = entry < field.low || entry > field.high;
  return { entry, doubtful, hint: doubtful ? `Outside the training range, ${range}. Check the unit` : range };
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Each entry against a typical one. An imported equation knows no typical number, so there it is one less.
function effects(entries, label, risk) {
  const changes = FIELDS.map((field, k) => {
    const usual = field.usual ?? (entries[k] ? entries[k] - 1 : 0);
    const other = usual === entries[k] ? risk : risks(entries.map((entry, at) => (at === k ? usual : entry)))[label];
    return { field, entry: entries[k], usual, change: 100 * (risk - other) };
  });
  const sizes = changes.filter(one => one.change).sort((a, b) => Math.abs(b.change) - Math.abs(a.change));
  return sizes.slice(0, MOST_EFFECTS).map(({ field, entry, usual, change }) => {
    const words = element("span", `${field.name}: ${shown(entry ?? "blank")}`, element("small", `against ${shown(usual)}`));
    const size = Math.abs(change) < 0.05 ? "0.0" : (change > 0 ? "+" : "−") + Math.abs(change).toFixed(1);
    const item = element("li", words, element("i"), element("b", size));
    item.className = change > 0 ? "raises" : "lowers";
    item.style.setProperty("--size", Math.abs(change / sizes[0].change));
    return item;
  });
}

const byId = id => document.getElementById(id);
const inputs = FIELDS.map((_, k) => byId(`field-${k}`));

function show() {
  const cells = FIELDS.map((field, k) => read(field, field.levels ? inputs[k].value : inputs[k].value.trim().replace("−", "-")));
  const entries = cells.map(cell => cell.entry);
  const started = !inputs.length || inputs.some(input => input.value);
  const found = risks(entries);
  const ready = started && !found.some(isNaN) && !entries.some(Number.isNaN);
  cells.forEach((cell, k) => {
    byId(`field-${k}-hint`).textContent = cell.hint;
    inputs[k].parentNode.classList.toggle("doubtful", Boolean(cell.doubtful));
  });
  document.querySelectorAll("output").forEach((output, k) => {
    output.textContent = percent(ready ? found[k] : NaN);
    output.dataset.risk = found[k];
    output.parentNode.style.setProperty("--risk", `${ready ? 100 * found[k] : 0}%`);
  });

  const named = (opening, test) => {
    const names = FIELDS.filter((field, k) => test(cells[k], field)).map(field => field.name);
    const more = names.length > 6 ? ` and ${names.length - 6} more` : "";
    return names.length ? `${opening}: ${names.slice(0, 6).join(", ")}${more}. ` : "";
  };
  const doubts = ready
    ? named("The risk may be wrong, since the model never saw such a value for", cell => cell.doubtful && cell.entry !== null) +
      named("Taken as unknown", cell => cell.entry === null)
    : named("Still needed", (cell, field) => Number.isNaN(cell.entry) || (cell.entry ?? field.blank) === null);
  byId("status").textContent = started ? doubts : "Fill in the patient’s values.";
  byId("status").className = started && doubts ? "warning" : "";

  const label = Number(byId("explained").value || found.indexOf(max(...found)));
  byId("why").hidden = !ready;
  byId("strip").replaceChildren();
  if (!ready) return;
  const items = effects(entries, label, found[label]);
  byId("explained").options[0].text = `The highest risk: ${TITLES[found.indexOf(max(...found))]}`;
  byId("effects").replaceChildren(...(items.length ? items : ["Nothing: this risk is that of typical values."]));
  byId("strip").append(element("span", TITLES[label]), element("b", (doubts ? "⚠ " : "") + percent(found[label])));
}

document.addEventListener("input", show);
document.addEventListener("submit", event => event.preventDefault());
byId("clear").addEventListener("click", () => {
  inputs.forEach(input => (input.value = ""));
  show();
});
show();
