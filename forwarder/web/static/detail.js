// One trial, in a panel over the table.

import { Chart } from "./chart.js";
import { badge, byId, focusKey, h, plainTable, show } from "./dom.js";
import { dateTime, duration, exact, instant, number } from "./format.js";
import { api, change, state } from "./state.js";

const dialog = byId("detail");
const chart = new Chart("curve");
byId("detail-chart").append(chart.element);

byId("detail-close").addEventListener("click", () => dialog.close());
dialog.addEventListener("click", (event) => {
  if (event.target === dialog && event.clientX < dialog.getBoundingClientRect().left) dialog.close();
});
dialog.addEventListener("close", () => {
  focusKey(byId("trials"), `open ${state("trial")}`);
  change({ trial: null });
});

/** Returns what shows it. */
export async function loadDetail() {
  const id = state("trial");
  if (!id) return () => dialog.open && dialog.close();
  const metric = state("curve") ?? state("left") ?? state("objective");
  let trial;
  try {
    // The curve comes in a second call, as a trial may have thousands.
    trial = await api(`trials/${encodeURIComponent(id)}`, { metric: "", objective: state("objective"), goal: state("goal") });
  } catch (error) {
    if (error.status !== 404) throw error;
    return () => showMissing(error.message);
  }
  const names = Object.keys(trial.metrics);
  const shown = [metric, trial.objective, ...names].find((name) => names.includes(name));
  const { curves } = shown === undefined ? { curves: {} } : await api("curves", { trial: id, metric: shown });
  return () => {
    showTrial(trial);
    chart.element.hidden = shown === undefined;
    if (shown !== undefined) chart.update(names, shown, [{ id, name: trial.name, colour: "--series-0", curve: curves[id]?.[shown] }]);
  };
}

function showMissing(message) {
  show(byId("detail-title"), message, () => [h("h1", { id: "detail-name" }, "No such trial"), h("p.muted", {}, message)]);
  for (const id of ["detail-error", "detail-facts"]) show(byId(id), null, () => null);
  chart.element.hidden = true;
  if (!dialog.open) dialog.showModal();
}

const section = (title, body) => h("section.card", {}, h("h2.eyebrow.caption", {}, title), body);
const pairs = (entries) => h("dl.pairs", {}, entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

function showTrial(trial) {
  const { name, status, rank, experiment, error, params, metrics } = trial;
  if (!dialog.open) dialog.showModal();
  show(byId("detail-title"), [name, status, rank, experiment], () => [
    h("h1", { id: "detail-name" }, name),
    h("p.muted.row", {}, badge(status), rank === 1 && h("span.best", {}, "Best"), rank ? `Rank ${rank} in ${experiment}` : experiment),
  ]);
  show(byId("detail-error"), [error, status], () => error && h("section.card.error", {},
    h("h2.eyebrow.caption", {}, status === "FAILED" ? "Why it failed" : "Last error"),
    h("pre", { tabindex: 0 }, error)));
  const span = trial.start_time && trial.update_time && (instant(trial.update_time) - instant(trial.start_time)) / 1000;
  const facts = [
    ["Started", dateTime(trial.start_time)],
    ["Last sample", trial.update_time && `${dateTime(trial.update_time)}, after ${duration(Math.max(span, 0))}`],
    ["Namespace", trial.namespace],
    ["Pods", trial.pods.join(", ")],
    ["Nodes", trial.nodes.join(", ")],
    ["Source", trial.source],
    ["Id", trial.id],
  ].filter(([, value]) => value);
  const rows = Object.keys(metrics).map((each) => [each, ...[metrics, trial.min, trial.max].map((values) => number(values[each]))]);
  show(byId("detail-facts"), [facts, rows, params], () => [
    rows.length > 0 && h("section.card", {}, plainTable(["Metric", "#Latest", "#Least", "#Greatest"], rows)),
    Object.keys(params).length > 0 && section("Parameters", pairs(Object.entries(params).map(([key, value]) => [key, exact(value)]))),
    section("Run", pairs(facts)),
  ]);
}
