// The trials view: fetches one experiment's page of trials and their curves, and shows them.

import { Chart } from "./chart.js";
import { byId } from "./dom.js";
import { everything, showList, showSummary } from "./experiment.js";
import { api, change, state } from "./state.js";
import { namesIn, PAGE_SIZE, pageNumber, showTable } from "./table.js";

const COLOURS = Array.from({ length: 10 }, (_, index) => `--series-${index}`);
const CONDITION = /^([^<>=!]+)(<=|>=|!=|<|>|=)(.+)$/;

const charts = [new Chart("left"), new Chart("right")];
byId("charts").append(...charts.map((chart) => chart.element));

// What is remembered of the experiment on show.
let scope, plotted, isPicked, known;

export async function loadTrials() {
  const ranking = { objective: state("objective"), goal: state("goal") };
  const { experiments, unreachable } = await api("experiments", ranking);
  if (!experiments.length) return { unreachable, render: () => reveal(false) };
  const experiment = chosenExperiment(experiments);
  const { name, namespace } = experiment;
  if (scope !== JSON.stringify([name, namespace])) {
    scope = JSON.stringify([name, namespace]);
    [plotted, isPicked, known] = [new Map(), false, { params: new Set(), metrics: new Set() }];
  }
  const objective = experiment.objective?.metric;
  const sort = state("sort") ?? (objective ? "rank" : "-start_time");
  const within = { experiment: name, namespace: name === null ? null : namespace ?? "", limit: PAGE_SIZE };
  // From a link with a filter, whose words cannot be told from columns until some are known.
  if (state("q") && !known.metrics.size && !known.params.size) learn((await api("trials", within)).trials);
  const { trials, total } = await api("trials", {
    ...within,
    status: state("status"),
    sort,
    offset: pageNumber() * PAGE_SIZE,
    ...ranking,
    ...filters(state("q") ?? ""),
  });
  learn(trials);
  if (!isPicked) plot(trials.filter((trial) => Object.keys(trial.metrics).length).slice(0, COLOURS.length));

  const metrics = [...known.metrics].sort();
  const left = charts[0].metric(metrics, objective ?? metrics[0]);
  const others = namesIn(trials, "metrics").filter((each) => each !== left);
  const right = charts[1].metric(metrics, others.find((each) => /acc|auc|f1|score|reward/i.test(each)) ?? others[0]);
  const shown = [left, right];
  const wanted = { trial: [...plotted.keys()], metric: shown, points: 600 };
  const { curves } = plotted.size && left !== undefined ? await api("curves", wanted) : { curves: {} };

  const onHover = (id) => charts.forEach((chart) => chart.highlight(id));
  const render = () => {
    reveal(true);
    showList(experiments, experiment);
    showSummary(experiment, metrics);
    showTable({ trials, total, sort, objective, isMixed: name === null, plotted, onTick, onHover });
    charts.forEach((chart, index) => (chart.element.hidden = shown[index] === undefined));
    charts.forEach((chart, index) => chart.element.hidden || chart.update(metrics, shown[index],
      [...plotted].map(([id, line]) => ({ id, ...line, bold: id === experiment.best?.id, curve: curves[id]?.[shown[index]] }))));
    if (document.activeElement !== search) search.value = state("q") ?? "";
  };
  return { unreachable, render };
}

function learn(trials) {
  for (const group of ["params", "metrics"]) namesIn(trials, group).forEach((name) => known[group].add(name));
}

function reveal(hasTrials) {
  byId("trials-view").hidden = !hasTrials;
  byId("empty").hidden = hasTrials;
}

/** Unless the address names one, the latest to be heard from; and then it stays. */
function chosenExperiment(experiments) {
  if (state("all") !== null) return everything(experiments);
  const called = experiments.filter((each) => each.name === state("experiment"));
  return called.find((each) => each.namespace === state("namespace")) ?? called[0]
    ?? experiments.find((each) => JSON.stringify([each.name, each.namespace]) === scope)
    ?? experiments.reduce((a, b) => ((b.update_time ?? "") > (a.update_time ?? "") ? b : a));
}

/** `lr<0.01` is a condition if a column has that name. Anything else is a word to look for. */
function filters(text) {
  const where = [], words = [];
  for (const word of text.replace(/\s*(<=|>=|!=|<|>|=)\s*/g, "$1").split(/\s+/)) {
    const name = CONDITION.exec(word)?.[1];
    const group = ["params", "metrics"].find((each) => known[each].has(name));
    if (group) where.push(`${group}.${word}`);
    else if (/^(params|metrics)\../.test(name ?? "")) where.push(word);
    else words.push(word);
  }
  return { where, search: words.join(" ") || null };
}

/** A trial keeps its colour for as long as it is plotted. */
function plot(trials) {
  const ids = new Set(trials.map((trial) => trial.id));
  plotted = new Map([...plotted].filter(([id]) => ids.has(id)));
  trials.filter((trial) => !plotted.has(trial.id)).forEach(add);
}

function add(trial) {
  const used = new Set([...plotted.values()].map((line) => line.colour));
  const colour = COLOURS.find((each) => !used.has(each)) ?? COLOURS[plotted.size % COLOURS.length];
  plotted.set(trial.id, { name: trial.name, colour });
}

function onTick(trial) {
  isPicked = true;
  if (!plotted.delete(trial.id)) add(trial);
  change({});
}

const search = byId("search");
let typing;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(() => change({ q: search.value || null, page: null }), 150);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input[type=search], select")) return;
  event.preventDefault();
  search.focus();
});
