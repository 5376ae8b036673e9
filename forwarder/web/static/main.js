// Keeps the page in step with the address and with the forwarder.

import { loadDetail } from "./detail.js";
import { byId, h, show } from "./dom.js";
import { noteStatus, partsOf, showHealth } from "./health.js";
import { api, link, state } from "./state.js";
import { loadTrials } from "./trials.js";

const REFRESH_MS = 2000;
const REST_PER_WORK = 5; // a slow answer is asked for less often, so the page never hogs the agent

let timer, isBusy = false, isOutdated = false, hasProblem = false;

async function refresh() {
  clearTimeout(timer);
  isOutdated = isBusy;
  if (isBusy) return;
  isBusy = true;
  const began = performance.now();
  try {
    await update();
  } catch (error) {
    showLive(error.status !== 0);
    showNotices([[error.message, error.status === 400 && [". ", h("a", { href: "#" }, "Reset the view")]]]);
    if (error.status === undefined) console.error(error);
  }
  isBusy = false;
  if (isOutdated) refresh();
  else if (!document.hidden) timer = setTimeout(refresh, Math.max(REFRESH_MS, REST_PER_WORK * Math.min(performance.now() - began, 3000)));
}

async function update() {
  const isHealth = state("view") === "health";
  showTabs();
  const [status, trials, showDetail] = await Promise.all([api("status"), isHealth || loadTrials(), loadDetail()]);
  if (isOutdated) return;
  noteStatus(status);
  hasProblem = partsOf(status).some((part) => part.problem);
  showTabs();
  showLive(true, status.node);
  byId("health-view").hidden = !isHealth;
  if (isHealth) {
    byId("trials-view").hidden = byId("empty").hidden = true;
    showHealth(status);
  } else {
    trials.render();
  }
  showDetail();
  showNotices((trials.unreachable ?? []).map(({ node, error }) => [`Trials on ${node} are missing: ${error}`]));
}

function showTabs() {
  const isHealth = state("view") === "health";
  document.title = `${isHealth ? "Health" : "Trials"} · forwarder`;
  const tab = (label, view, isCurrent, ...extra) =>
    h("a", { href: link({ view }), "data-key": label, "aria-current": isCurrent && "page" }, label, extra);
  show(byId("tabs"), [link({}), hasProblem], () => [
    tab("Trials", null, !isHealth),
    tab("Health", "health", isHealth, hasProblem && h("span.flag", { role: "img", "aria-label": "has a problem" })),
  ]);
}

function showLive(isLive, node) {
  byId("live").dataset.status = isLive ? "SUCCEEDED" : "FAILED";
  byId("live").textContent = !isLive ? "Offline" : node ? `Live · ${node}` : "Live";
}

function showNotices(notices) {
  const shown = notices.length > 4 ? [...notices.slice(0, 3), [`And ${notices.length - 3} more; \`forwarder trials\` names them all.`]] : notices;
  show(byId("notices"), shown, () => shown.map((parts) => h("p.notice", {}, parts)));
}

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function showTheme() {
  const theme = localStorage.getItem("theme") ?? (systemIsDark.matches ? "dark" : "light");
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light theme" : "Dark theme";
  refresh();
}

byId("theme").addEventListener("click", () => {
  const wantsDark = document.documentElement.dataset.theme !== "dark";
  if (wantsDark === systemIsDark.matches) localStorage.removeItem("theme");
  else localStorage.setItem("theme", wantsDark ? "dark" : "light");
  showTheme();
});
systemIsDark.addEventListener("change", showTheme);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
showTheme();
