"use strict";
// Only the rows in view exist as elements, so the page is as quick for any size of graph.
// Text from the input enters the page through `element` alone, and so stays text.

const ROW = 22; // Pixels.
const INDENT = 12;
const MOST_LISTED = 200;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const state = { folded: new Set(data.folded), lit: new Set(), filter: "" };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function amount(bytes) {
  const unit = [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"]].find(([size]) => bytes >= size);
  return unit ? `${(bytes / unit[0]).toFixed(1)} ${unit[1]}` : `${bytes} B`;
}

/** A module and those around it, innermost first. */
function lineage(module) {
  const found = [];
  for (let at = module; at !== undefined; at = data.modules[at].parent) found.push(at);
  return found;
}

const moduleOf = (step) => data.origins[step.origin].module;

/** One side: its steps in their order, with a heading wherever they enter a module. */
class Pane {
  constructor(name) {
    this.steps = data[name];
    this.view = byId(name);
    this.sheet = this.view.appendChild(element("div", "sheet"));
    this.view.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(this.view);
  }

  matches(step) {
    const text = `${step.text} ${data.modules[moduleOf(step)].name}`;
    return text.toLowerCase().includes(state.filter);
  }

  layOut() {
    this.rows = [];
    const open = []; // The headings around the current step, outermost first.
    for (const step of state.filter ? this.steps.filter((s) => this.matches(s)) : this.steps) {
      const path = lineage(moduleOf(step)).reverse().slice(1);
      const fold = path.findIndex((module) => state.folded.has(module));
      const shown = fold < 0 ? path : path.slice(0, fold + 1);
      let level = 0;
      while (level < shown.length && open[level]?.module === shown[level]) level++;
      for (open.length = level; level < shown.length; level++) {
        open.push({ module: shown[level], level, count: 0 });
        this.rows.push(open[level]);
      }
      for (const heading of open) heading.count++;
      if (fold < 0) this.rows.push({ step, level: level + step.depth });
    }
    this.sheet.style.height = `${this.rows.length * ROW}px`;
    this.draw();
  }

  draw() {
    const first = Math.floor(this.view.scrollTop / ROW);
    const rows = this.rows.slice(first, first + Math.ceil(this.view.clientHeight / ROW) + 1);
    this.sheet.replaceChildren(...rows.map((row, i) => {
      const made = row.step ? this.stepRow(row.step) : this.heading(row);
      made.style.top = `${(first + i) * ROW}px`;
      made.style.paddingLeft = `${(row.level + 1) * INDENT}px`;
      return made;
    }));
  }

  stepRow(step) {
    const row = element("div", "row step", step.text);
    row.classList.toggle("lit", state.lit.has(step.origin));
    row.classList.toggle("recomputed", Boolean(step.recomputed));
    row.title = step.text;
    row.onclick = () => select([step.origin], this);
    return row;
  }

  heading({ module, count }) {
    const { name, parent } = data.modules[module];
    const prefix = `${data.modules[parent].name}.`;
    const short = name.startsWith(prefix) ? name.slice(prefix.length) : name;
    const label = `${state.folded.has(module) ? "▸" : "▾"} ${short}`;
    const row = element("div", "row module", label, element("small", "", String(count)));
    row.title = name;
    row.onclick = () => {
      if (!state.folded.delete(module)) state.folded.add(module);
      layOut();
    };
    return row;
  }

  /** Scroll to the lit steps. A size query far from the rest should not be all that shows. */
  reveal() {
    const lit = this.rows.flatMap((row, i) => (state.lit.has(row.step?.origin) ? [i] : []));
    if (lit.length) this.view.scrollTop = lit[lit.length >> 1] * ROW - this.view.clientHeight / 2;
    this.draw();
  }
}

const panes = [new Pane("forward"), new Pane("backward")];

function layOut() {
  for (const pane of panes) pane.layOut();
}

function select(origins, clicked) {
  state.lit = new Set(origins);
  for (const origin of origins) {
    for (const module of lineage(data.origins[origin].module)) state.folded.delete(module);
  }
  layOut();
  for (const pane of panes) if (pane !== clicked) pane.reveal();
  describe(origins);
}

function describe(origins) {
  const isLit = (step) => step !== undefined && state.lit.has(step.origin);
  const readers = (saved) => saved.readers.map((i) => data.backward[i]);
  const sized = (saved) => {
    if (saved.input) return `${saved.text}, an input`;
    return saved.bytes ? `${saved.text}, ${amount(saved.bytes)}` : saved.text;
  };
  const reasons = (saved) => new Set(readers(saved).map((step) => data.origins[step.origin].text));
  const chosen = origins.map((origin) => data.origins[origin]);
  const parts = {
    "Forward op": chosen.map((origin) => origin.text),
    Module: chosen.map((origin) => data.modules[origin.module].name),
    Source: chosen.flatMap((origin) => origin.source ?? []),
    "Its backward reads": data.saved.filter((saved) => readers(saved).some(isLit)).map(sized),
    "Its results are saved": data.saved
      .filter((saved) => isLit(data.forward[saved.maker]))
      .map((saved) => `${sized(saved)}, for ${[...reasons(saved)].join("; ")}`),
  };
  byId("details").replaceChildren(...Object.entries(parts).flatMap(([title, items]) => {
    const lines = [...new Set(items)].slice(0, MOST_LISTED).map((item) => element("div", "", item));
    return lines.length ? [element("b", "", title), ...lines] : [];
  }));
}

/** Bytes by module. A graph without sizes gets counts of tensors. */
function drawChart() {
  const hasSizes = data.saved.some((saved) => saved.bytes);
  const totals = new Map();
  for (const saved of data.saved) {
    const size = hasSizes ? saved.bytes : Number(!saved.input);
    if (size) totals.set(saved.module, (totals.get(saved.module) ?? 0) + size);
  }
  const ranked = [...totals].sort((a, b) => b[1] - a[1]).slice(0, MOST_LISTED);
  byId("chart").replaceChildren(...ranked.map(([module, size]) => {
    const { name } = data.modules[module];
    const figure = hasSizes ? amount(size) : String(size);
    const label = element("span", "name", element("bdi", "", name));
    const bar = element("div", "bar", label, element("span", "", figure));
    bar.style.setProperty("--share", `${(100 * size) / ranked[0][1]}%`);
    bar.title = name;
    bar.onclick = () => select(data.origins.flatMap((o, i) => (o.module === module ? [i] : [])));
    return bar;
  }));
  if (!hasSizes) byId("chart-title").textContent = "Saved tensors by module (sizes unknown)";
}

function showTotals() {
  const bytes = data.saved.reduce((sum, saved) => sum + (saved.bytes ?? 0), 0);
  const unknown = data.saved.filter((saved) => saved.bytes === null).length;
  const saves = [bytes || !unknown ? amount(bytes) : "", unknown ? `${unknown} of unknown size` : ""];
  byId("title").textContent = data.title;
  document.title = `${data.title}: irc explain`;
  byId("totals").textContent = `${data.forward.length} forward ops, `
    + `${data.backward.length} backward ops, saves ${saves.filter(Boolean).join(" and ")}`;
}

function foldOnly(modules) {
  state.folded = new Set(modules);
  layOut();
}

byId("fold").onclick = () => foldOnly(data.modules.keys());
byId("unfold").onclick = () => foldOnly([]);
byId("filter").oninput = (event) => {
  state.filter = event.target.value.toLowerCase();
  layOut();
};
showTotals();
drawChart();
layOut();
