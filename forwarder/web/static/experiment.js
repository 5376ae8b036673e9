// The list of experiments, and what is shown of one above its table.

import { badge, byId, figure, h, select, show, toggle } from "./dom.js";
import { ago, count, number, plural } from "./format.js";
import { api, change, link, state } from "./state.js";

const STATUSES = ["SUCCEEDED", "RUNNING", "PENDING", "STOPPED", "FAILED", "UNKNOWN"];
const KINDS = { katib: "Katib", ray: "Ray Tune", pod: "Pods", events: "Event files", file: "Log files" };
const MAX_LISTED = 300;

/** Stands for every experiment at once. */
export function everything(experiments) {
  const statuses = {};
  for (const each of experiments) {
    for (const [status, n] of Object.entries(each.statuses)) statuses[status] = (statuses[status] ?? 0) + n;
  }
  return {
    name: null,
    namespace: null,
    statuses,
    kinds: [...new Set(experiments.flatMap((each) => each.kinds))],
    trials: experiments.reduce((sum, each) => sum + each.trials, 0),
    update_time: experiments.map((each) => each.update_time ?? "").sort().pop(),
  };
}

const present = (statuses) => STATUSES.filter((status) => statuses[status]);
const summary = (statuses) => present(statuses).map((s) => `${count(statuses[s])} ${s.toLowerCase()}`).join(", ");

const meter = (statuses) => h("span.meter", { role: "img", "aria-label": summary(statuses) },
  present(statuses).map((status) => h("span", { "data-status": status, style: { "flex-grow": statuses[status] } })));

export function showList(experiments, current) {
  const recent = experiments.toSorted((a, b) => (b.update_time ?? "").localeCompare(a.update_time ?? ""));
  const listed = new Set([current, ...recent.slice(0, MAX_LISTED)]);
  const items = [...(experiments.length > 1 ? [everything(experiments)] : []), ...experiments.filter((e) => listed.has(e))];
  const isCurrent = (each) => each.name === current.name && each.namespace === current.namespace;
  show(byId("experiments"), items.map((each) => [each.name, each.namespace, each.statuses, isCurrent(each)]), () =>
    items.map((each) => {
      const place = each.name === null ? { all: "" } : { experiment: each.name, namespace: each.namespace };
      const href = link(place, new URLSearchParams());
      return h("li", {}, h("a", { href, title: each.name, "data-key": href, "aria-current": isCurrent(each) && "page" },
        h("span.row", {}, h("span.clip", {}, each.name ?? "All trials"), h("span.muted", {}, count(each.trials))),
        each.name !== null && h("span.muted.small.clip", {}, describe(each)),
        meter(each.statuses)));
    }));
}

const describe = (experiment) => [...experiment.kinds.map((kind) => KINDS[kind]), experiment.namespace].filter(Boolean).join(" · ");

export function showSummary(experiment, metrics) {
  const { name, statuses, objective, best } = experiment;
  const updated = ago(experiment.update_time);
  show(byId("title"), [name, describe(experiment), updated], () => [
    h("h1.clip", {}, name ?? "All trials"),
    h("p.muted", {}, `${describe(experiment)} · last sample ${updated}`),
  ]);
  const bestLink = best && link({ trial: best.id });
  show(byId("figures"), [statuses, objective, best, bestLink], () => [
    name !== null && figure(
      objective ? ["Best ", h("span.verbatim", {}, objective.metric)] : "Best",
      number(best?.score),
      best ? h("a", { href: bestLink, "data-key": "best" }, best.name) : objective ? "no value yet" : "choose a metric to rank by"),
    figure("Trials", count(experiment.trials), meter(statuses)),
    figure("Running", count(statuses.RUNNING ?? 0), `${count(statuses.PENDING ?? 0)} pending`),
    figure("Failed", count(statuses.FAILED ?? 0), statuses.FAILED ? "open one to see why" : `of ${plural(experiment.trials, "trial")}`),
  ]);
  const chosen = state("status");
  const only = (status) => () => change({ status, page: null });
  show(byId("statuses"), [present(statuses), chosen], () => [
    toggle("All", !chosen, only(null)),
    present(statuses).map((status) => toggle(badge(status), status === chosen, only(status), status)),
  ]);
  const choices = [...new Set([objective?.metric ?? "", ...metrics])];
  show(byId("ranking"), [name, objective, choices], () => name !== null && [
    h("span.muted", {}, "Rank by"),
    select("Objective", choices, objective?.metric ?? "", (metric) => change({ objective: metric || null, goal: null })),
    objective && select("Goal", [["minimize", "lowest"], ["maximize", "highest"]], objective.goal, (goal) => change({ goal })),
  ]);
  showBoard(experiment);
}

let board = {};

function showBoard(experiment) {
  const order = JSON.stringify({ experiment: experiment.name, namespace: experiment.namespace ?? "" });
  if (board.order !== order) board = { order };
  const mine = board;
  const start = async () => {
    if (mine.starting) return;
    Object.assign(mine, { starting: true, url: null, message: null });
    showBoard(experiment);
    try {
      const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: order };
      const { url, note } = await api("tensorboard", {}, options);
      Object.assign(mine, { url: `.${url}`, message: note && `Note: ${note}` });
    } catch (error) {
      mine.message = error.message;
    }
    mine.starting = false;
    if (board === mine) showBoard(experiment);
  };
  // Once followed, the link gives way to the button, since an idle TensorBoard stops.
  const followed = () => setTimeout(() => { mine.url = null; if (board === mine) showBoard(experiment); });
  show(byId("board"), mine, () => experiment.name !== null && [
    h("span.muted.small", { role: "status" }, mine.message),
    mine.url
      ? h("a.button.primary", { href: mine.url, target: "_blank", rel: "noopener", "data-key": "board", onclick: followed }, "Open TensorBoard ↗")
      : h("button", { type: "button", "data-key": "board", "aria-busy": String(Boolean(mine.starting)), onclick: start },
        mine.starting ? "Starting TensorBoard…" : "Start TensorBoard"),
  ]);
}
