// Everything on the page is built here, from text nodes. Nothing is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** `h("td.number", {title}, ...children)`. Strings become text; null and false are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);
const shown = new WeakMap();

/** Rebuilds a part only if its data changed, and keeps the focus on the same `data-key`. */
export function show(parent, data, build) {
  const signature = JSON.stringify(data);
  if (shown.get(parent) === signature) return;
  shown.set(parent, signature);
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...present([build()]));
  if (key) focusKey(parent, key);
}

export function focusKey(parent, key) {
  parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** `options` are values, or pairs of a value and its label. */
export function select(label, options, value, choose) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { "aria-label": label, "data-key": label, onchange: (event) => choose(event.target.value) },
    pairs.map(([each, text]) => h("option", { value: each, selected: each === value }, text)),
  );
}

export function toggle(label, pressed, onclick, key = label) {
  return h("button", { type: "button", "aria-pressed": String(pressed), "data-key": key, onclick }, label);
}

export const badge = (status, label = status[0] + status.slice(1).toLowerCase()) =>
  h("span.badge", { "data-status": status }, label);

export function figure(label, value, note) {
  return h("div.card.figure", {}, h("h2.eyebrow", {}, label), h("div.big", {}, value), h("div.muted.clip", {}, note));
}

/** A heading that starts with `#` is of a column of numbers. */
export function plainTable(headings, rows) {
  const kind = (index) => (headings[index].startsWith("#") ? ".number" : "");
  return h("div.scroll", {}, h("table", {},
    h("thead", {}, h("tr", {}, headings.map((text, i) => h(`th${kind(i)}`, { scope: "col" }, text.replace(/^#/, ""))))),
    h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell, i) => h(`td${kind(i)}`, {}, cell))))),
  ));
}
