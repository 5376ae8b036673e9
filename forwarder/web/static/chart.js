// One card of overlaid curves, with its own metric and scales.

import { h, select, show, toggle } from "./dom.js";
import { duration, number, tick } from "./format.js";
import { change, state } from "./state.js";

const HEIGHT = 232;
const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

export class Chart {
  /** `key` prefixes its settings in the address. */
  constructor(key) {
    this.key = key;
    this.tools = h("div.tools");
    this.tip = h("div.tip", { hidden: true });
    this.blank = h("p.blank");
    this.area = h("div.plot", { role: "img" }, this.blank, this.tip);
    this.element = h("section.card.chart", {}, this.tools, this.area);
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.area);
  }

  size() {
    return { width: Math.max(this.area.clientWidth, 100), height: HEIGHT };
  }

  /** The metric to show, of those on offer. */
  metric(names, otherwise) {
    const chosen = state(this.key);
    return names.includes(chosen) ? chosen : otherwise;
  }

  /** Each line is `{id, name, colour, bold, curve}`; `colour` names a CSS variable. */
  update(names, metric, lines) {
    const { key } = this;
    lines = lines.filter((line) => line.curve);
    const log = state(`${key}-log`) !== null;
    const hasSteps = lines.some((line) => new Set(line.curve.step).size > 1 || (line.curve.step.length === 1 && line.curve.step[0] !== null));
    const byTime = state(`${key}-time`) !== null || (lines.length > 0 && !hasSteps);
    show(this.tools, [names, metric, log, byTime], () => [
      select("Metric", names, metric, (name) => change({ [key]: name })),
      h("div.segments.end", { role: "group", "aria-label": "Horizontal axis" },
        toggle("Step", !byTime, () => change({ [`${key}-time`]: null })),
        toggle("Time", byTime, () => change({ [`${key}-time`]: "" }))),
      h("div.segments", {}, toggle("Log", log, () => change({ [`${key}-log`]: log ? null : "" }))),
    ]);
    const tables = lines.map((line) => toTable(line.curve, byTime, log));
    const isBlank = !tables.some(([, values]) => values.some((value) => value !== null));
    this.blank.textContent = !isBlank ? ""
      : !lines.length ? "No ticked trial has this metric. Tick others in the table."
      : log ? "A log scale needs values above zero. Turn Log off." : "Every value is NaN or infinite.";
    const points = tables.reduce((sum, [xs]) => sum + xs.length, 0);
    this.area.setAttribute("aria-label", `${metric}: ${lines.length} curves, ${points} points, ${log ? "log" : "linear"} scale`);
    const look = JSON.stringify([metric, log, byTime, isBlank, style("--text"), lines.map((l) => [l.id, l.colour, l.bold])]);
    const data = isBlank ? null : uPlot.join(tables);
    this.lines = lines;
    if (look !== this.look) {
      this.look = look;
      this.zoom = null;
      this.tip.hidden = true;
      this.plot?.destroy();
      this.plot = data && new uPlot(this.options(lines, log, byTime), data, this.area);
    } else if (data) {
      this.plot.setData(data, !this.zoom);
      if (this.zoom) this.plot.setScale("x", this.zoom);
    }
  }

  highlight(id) {
    const index = this.lines?.findIndex((line) => line.id === id) ?? -1;
    this.plot?.setSeries(index < 0 ? null : index + 1, { focus: true });
  }

  options(lines, log, byTime) {
    const axis = {
      stroke: style("--muted"),
      font: `11px ${style("--sans")}`,
      grid: { stroke: style("--line"), width: 1 },
      ticks: { show: false },
    };
    const steps = Array.from({ length: 16 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();
    const seconds = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, ...steps.map((n) => n * 86400)];
    const elapsed = (value) => duration(value).replace(/ 0\w$/, "");
    return {
      ...this.size(),
      padding: [8, 18, 0, 0],
      legend: { show: false },
      focus: { alpha: 0.18 },
      cursor: {
        y: false,
        focus: { prox: 24 },
        hover: { skip: [null, undefined] },
        points: { one: true, size: 7 },
        bind: { dblclick: (_plot, _target, reset) => (event) => { this.zoom = null; reset(event); } },
      },
      scales: {
        x: { time: false, range: (_plot, min, max) => (min === max ? [min, min + 1] : [min, max]) },
        y: log ? { distr: 3, range: (_plot, min, max) => [min / 1.15, max * 1.15] } : {},
      },
      axes: [
        { ...axis, size: 30, space: 64, grid: { show: false }, incrs: byTime ? seconds : steps,
          values: (_plot, values) => values.map(byTime ? elapsed : tick) },
        { ...axis, size: 58, space: 36, values: (_plot, values) => values.map(tick),
          ...(log && { splits: (_plot, _axis, min, max) => logTicks(min, max), filter: (_plot, ticks) => ticks }) },
      ],
      series: [{}, ...lines.map((line) => ({
        stroke: style(line.colour),
        width: line.bold ? 2.5 : 1.4,
        points: { size: 5, fill: style(line.colour), show: false, filter: lonePoints },
      }))],
      hooks: {
        setSeries: [(plot, index) => { this.focused = index; this.showTip(plot, byTime); }],
        setCursor: [(plot) => this.showTip(plot, byTime)],
        setSelect: [(plot) => {
          const { left, width } = plot.select;
          if (width) this.zoom = { min: plot.posToVal(left, "x"), max: plot.posToVal(left + width, "x") };
        }],
      },
    };
  }

  showTip(plot, byTime) {
    const { left, top, idxs } = plot.cursor;
    const index = idxs?.[this.focused];
    this.tip.hidden = left < 0 || index == null;
    if (this.tip.hidden) return;
    const line = this.lines[this.focused - 1];
    const x = plot.data[0][index];
    this.tip.replaceChildren(
      h("div.clip", {}, h("span.swatch", { style: { "--colour": `var(${line.colour})` } }), line.name),
      h("strong", {}, number(plot.data[this.focused][index])),
      h("span.muted", {}, byTime ? ` after ${duration(x)}` : ` at step ${x}`),
    );
    const at = left + plot.over.offsetLeft;
    this.tip.style.left = `${at > this.area.clientWidth / 2 ? at - this.tip.offsetWidth - 14 : at + 14}px`;
    this.tip.style.top = `${Math.max(0, top - 40)}px`;
  }
}

/** Columns with rising x. Where a restarted trial repeats a step, the later value stands. */
function toTable(curve, byTime, log) {
  const points = new Map();
  curve.value.forEach((value, index) => {
    const x = byTime ? curve.time[index] - curve.time[0] : curve.step[index] ?? index;
    // The library cannot lay out an axis near the ends of the floating-point range.
    const drawable = typeof value === "number" && Math.abs(value) < 1e30 && (!log || value > 1e-30);
    points.set(x, drawable ? value : null);
  });
  const xs = [...points.keys()].sort((a, b) => a - b);
  return [xs, xs.map((x) => points.get(x))];
}

/** A point with a gap on each side makes no line, and so is drawn as a dot. */
function lonePoints(plot, series) {
  const values = plot.data[series];
  const own = [...values.keys()].filter((index) => values[index] !== undefined);
  const lone = own.filter((index, n) => values[index] !== null && values[own[n - 1]] == null && values[own[n + 1]] == null);
  return lone.length ? lone : null;
}

function logTicks(min, max) {
  const [low, high] = [Math.floor(Math.log10(min)), Math.ceil(Math.log10(max))];
  const decades = Math.log10(max / min);
  const multiples = decades > 2.2 ? [1] : decades > 0.8 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 6, 8];
  const ticks = [];
  for (let power = low; power <= high; power += Math.ceil(decades / 6)) {
    ticks.push(...multiples.map((multiple) => multiple * 10 ** power));
  }
  const inside = ticks.filter((value) => value >= min && value <= max);
  return inside.length > 1 ? inside : [min * 1.15, max / 1.15].map((value) => Number(value.toPrecision(3)));
}
