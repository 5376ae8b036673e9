export const count = (value) => Math.round(value).toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const exact = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

/** A metric or a parameter. What is not finite arrives as text, and stays so. */
export function number(value) {
  if (value == null) return "–";
  if (typeof value !== "number") return exact(value);
  const size = Math.abs(value);
  if (Number.isInteger(value) && size < 1e15) return String(value);
  if (size < 1e-3 || size >= 1e6) return value.toExponential(2);
  return size >= 1000 ? value.toFixed(0) : value.toPrecision(4);
}

/** Without the zeros that line metrics up. Katib gives every value as text. */
export function parameter(value) {
  const isLongNumber = typeof value === "string" && /^-?\d+\.\d{6,}(e-?\d+)?$/.test(value);
  if (typeof value !== "number" && !isLongNumber) return number(value);
  return number(Number(value)).replace(/(\.\d*[1-9])0+(?=e|$)|\.0+(?=e|$)/, "$1");
}

export function tick(value) {
  if (value == null) return "";
  const size = Math.abs(value);
  const short = (scaled) => String(Number(scaled.toPrecision(6)));
  if (size && (size < 1e-3 || size >= 1e12)) return Number(value.toPrecision(4)).toExponential();
  const [unit, suffix] = [[1e9, "G"], [1e6, "M"], [1e4, "k"]].find(([least]) => size >= least) ?? [1, ""];
  return short(value / (suffix === "k" ? 1e3 : unit)) + suffix;
}

export function duration(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.floor(seconds);
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m ${whole % 60}s`;
  if (whole < 86400) return `${Math.floor(whole / 3600)}h ${Math.floor((whole % 3600) / 60)}m`;
  return `${Math.floor(whole / 86400)}d ${Math.floor((whole % 86400) / 3600)}h`;
}

export const instant = (text) => Date.parse(`${text.slice(0, 23)}Z`);

export function ago(text) {
  if (!text) return "–";
  const seconds = (Date.now() - instant(text)) / 1000;
  return seconds < 60 ? "just now" : `${duration(seconds).split(" ")[0]} ago`;
}

export const dateTime = (text) => (text ? new Date(instant(text)).toLocaleString() : "–");

export function size(bytes) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(bytes || 1) / 10)));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGT"[power]}iB` : `${Math.round(bytes)} B`;
}
