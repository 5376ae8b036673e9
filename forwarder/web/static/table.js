// The trial table, a page at a time. The forwarder filters and sorts.

import { badge, byId, h, show } from "./dom.js";
import { ago, count, dateTime, exact, number, parameter } from "./format.js";
import { change, link, state } from "./state.js";

export const PAGE_SIZE = 50;
const MAX_COLUMNS = 12; // of each group; a trial's detail has them all

/** The commonest first, after `first`. */
export function namesIn(trials, group, first) {
  const counts = new Map();
  for (const trial of trials) {
    for (const name of Object.keys(trial[group])) counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  return [...counts.keys()].sort(
    (a, b) => (b === first) - (a === first) || counts.get(b) - counts.get(a) || a.localeCompare(b),
  );
}

function heading(label, field, sort, selector = "th") {
  const order = sort === field ? "ascending" : sort === `-${field}` ? "descending" : null;
  const onclick = () => change({ sort: sort === field ? `-${field}` : field, page: null });
  return h(selector, { scope: "col", "aria-sort": order },
    h("button.clip", { type: "button", "data-key": field, title: `Sort by ${field}`, onclick }, label));
}

function valueCell(values, name, selector, format = number) {
  const value = values[name];
  return h(selector, { title: value == null ? null : exact(value) }, h("span.clip", {}, format(value)));
}

export function showTable({ trials, total, sort, objective, isMixed, plotted, onTick, onHover }) {
  const sorted = sort.replace(/^-?(params|metrics)\./, "");
  const metrics = namesIn(trials, "metrics", objective);
  const params = namesIn(trials, "params");
  const [shownMetrics, shownParams] = [metrics, params].map((names) =>
    names.filter((name, index) => index < MAX_COLUMNS || name === sorted));
  const edge = (index) => (index ? "" : ".edge");
  const colours = trials.map((trial) => plotted.get(trial.id)?.colour);

  const row = (trial, index) => h("tr", {
    "data-best": trial.rank === 1,
    onmouseenter: () => onHover(trial.id),
    onmouseleave: () => onHover(null),
    onfocusin: () => onHover(trial.id),
    onfocusout: () => onHover(null),
  },
    h("td.tick", {}, h("input", {
      type: "checkbox",
      checked: Boolean(colours[index]),
      style: { "--colour": `var(${colours[index] ?? "--muted"})` },
      "aria-label": `Plot ${trial.name}`,
      "data-key": `tick ${trial.id}`,
      onchange: () => onTick(trial),
    })),
    h("td.number.muted", {}, trial.rank ?? "–"),
    h("th.name", { scope: "row" }, h("div", {},
      h("a.clip", { href: link({ trial: trial.id }), title: trial.name, "data-key": `open ${trial.id}` }, trial.name),
      trial.rank === 1 && h("span.best", {}, "Best"))),
    isMixed && h("td", {}, h("span.clip", {}, trial.experiment)),
    h("td", { title: trial.error?.trim().split("\n").pop() }, badge(trial.status)),
    shownMetrics.map((name, i) => valueCell(trial.metrics, name, `td.number${edge(i)}${name === objective ? ".objective" : ""}`)),
    shownParams.map((name, i) => valueCell(trial.params, name, `td.number${edge(i)}`, parameter)),
    h("td.number.edge", {}, number(trial.step)),
    h("td.muted", { title: dateTime(trial.start_time) }, ago(trial.start_time)),
  );

  const times = trials.map((trial) => ago(trial.start_time));
  show(byId("trials"), [trials, colours, objective, times, link({ trial: null })], () => trials.length > 0 && [
    h("thead", {},
      h("tr.groups", {},
        h("td", { colspan: isMixed ? 5 : 4 }),
        metrics.length > 0 && h("th.edge", { colspan: shownMetrics.length, scope: "colgroup" }, "Latest metrics"),
        params.length > 0 && h("th.edge", { colspan: shownParams.length, scope: "colgroup" }, "Parameters"),
        h("td.edge", { colspan: 2 })),
      h("tr", {},
        h("th.tick", { scope: "col" }, h("span.unseen", {}, "Plot")),
        heading("#", "rank", sort, "th.number.rank"),
        heading("Trial", "name", sort),
        isMixed && heading("Experiment", "experiment", sort),
        heading("Status", "status", sort),
        shownMetrics.map((name, i) => heading(name, `metrics.${name}`, sort, `th.number${edge(i)}`)),
        shownParams.map((name, i) => heading(name, `params.${name}`, sort, `th.number${edge(i)}`)),
        h("th.number.edge", { scope: "col" }, "Step"),
        heading("Started", "start_time", sort))),
    h("tbody", {}, trials.map(row)),
  ]);
  showPager(trials.length, total);
}

export const pageNumber = () => Math.min(1e6, Math.max(0, parseInt(state("page"), 10) || 0));

function showPager(shown, total) {
  const page = pageNumber();
  const first = page * PAGE_SIZE;
  const turn = (label, to, disabled) =>
    h("button", { type: "button", disabled, "data-key": label, onclick: () => change({ page: to || null }) }, label);
  show(byId("pager"), [shown, total, page], () => shown
    ? [
      h("span.muted", {}, `${count(first + 1)}–${count(first + shown)} of ${count(total)}`),
      total > PAGE_SIZE && [turn("Previous", page - 1, !page), turn("Next", page + 1, first + shown >= total)],
    ]
    : h("p.none", {}, "No trial matches. ",
      h("button", { type: "button", onclick: () => change({ q: null, status: null, page: null }) }, "Clear the filters")));
}

byId("trials").addEventListener("keydown", (event) => {
  const row = event.target.closest("tbody tr");
  const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.querySelector(event.target.localName).focus();
});
