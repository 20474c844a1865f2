// The viewer's entry point. It keeps one state object, and redraws the page whenever that changes.

import { drawArithmetic } from "./arithmetic.js";
import { drawCanvas } from "./canvas.js";
import { toolbarGroups, topBar } from "./controls.js";
import { activeHeads, isAblated, trace } from "./data.js";
import { html } from "./dom.js";
import { drawHeatmap } from "./heatmap.js";
import { drawLines } from "./lines.js";
import { drawOverview } from "./overview.js";
import { drawReading } from "./reading.js";
import { download } from "./snapshot.js";
import { STRINGS } from "./words.js";

const VIEWS = {
  reading: drawReading,
  heatmap: drawHeatmap,
  lines: drawLines,
  overview: drawOverview,
  arithmetic: drawArithmetic,
};
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MAX_IFRAME_HEIGHT = 1100;
const MIN_RESIZE_FOR_REDRAW = 30;

// A language model's first token sees only itself, so its page opens on the last.
const isLanguageModel = Object.keys(trace.maps).join() === "decoder";
const defaultQuery = isLanguageModel
  ? trace.axes[trace.maps.decoder.queries].tokens.slice(-1)[0].first
  : Number(trace.opening.step === "reads");

/** @type {State} */
const current = {
  ...trace.opening,
  language: trace.opening.language ?? (navigator.language.startsWith("zh") ? "zh" : "en"),
  dark: matchMedia("(prefers-color-scheme: dark)").matches,
  query: trace.findings[0]?.token ?? defaultQuery,
  sort: "position",
  zoom: false,
};

const header = html("header");
const toolbar = html("div", { class: "choices" });
const statusLine = html("p", { id: "status", role: "status" });
const figure = html("figure");
const stage = html("main", { tabindex: 0 }, figure);
const footer = html("footer");
document.body.append(header, toolbar, statusLine, stage, footer);

/** @type {View | undefined} */
let currentView;
let latestDrawId = 0;
/** The layer that the user selected, which the arithmetic view may have to override. */
let selectedLayer = current.layer;

/** @param {Partial<State>} changes */
function applyChanges(changes) {
  Object.assign(current, changes);
  const maps = trace.maps[current.kind];
  const arithmeticLayers = Object.keys(maps.arithmetic).map(Number);
  if (changes.kind) {
    current.layer = current.kind === trace.opening.kind ? trace.opening.layer : (arithmeticLayers[0] ?? maps.layers[0]);
    current.heads = maps.heads;
    if (!(current.sort in maps.habits)) current.sort = "position";
  }
  if (changes.kind || "layer" in changes) selectedLayer = current.layer;
  // Only some layers have arithmetic. Leaving that view restores the selected layer.
  const lacksArithmetic = current.view === "arithmetic" && !arithmeticLayers.includes(selectedLayer);
  current.layer = lacksArithmetic ? (arithmeticLayers[0] ?? selectedLayer) : selectedLayer;
  draw();
}

/** @param {Scene} scene */
function figureTitle({ state, maps, strings }) {
  if (state.view === "overview") return strings.titles[state.kind];
  const heads = state.view === "arithmetic" ? state.heads.slice(0, 1) : activeHeads(state, maps);
  const headsText =
    heads.length > 1 && state.view !== "lines" ? strings.meanOf(heads.length) : strings.headsNamed(heads);
  const ablatedHeads = state.heads.filter((head) => isAblated(maps, state.layer, head));
  const parts = [strings.titles[state.kind], strings.layerNamed(state.layer), headsText];
  if (ablatedHeads.length) parts.push(`${strings.headsNamed(ablatedHeads)} ${strings.off}`);
  if (maps.reading && state.step === "reads") parts.push(strings.byRead);
  return parts.join(strings.comma);
}

/** Describe any ablation, and how the page's numbers are rounded. @param {Scene} scene */
function footnotes({ state, strings }) {
  const { weights, floor, vectors } = trace.precision;
  const notes = [];
  if (trace.ablated) notes.push(`${trace.ablated} ${strings.off}.`);
  if (weights in strings.rounded) notes.push(strings.rounded[weights]);
  if (floor) notes.push(strings.floored(floor));
  if (vectors === "float16" && state.view === "arithmetic") notes.push(strings.halved);
  notes.push(strings.caution);
  return notes.join(" ");
}

async function draw() {
  const drawId = ++latestDrawId;
  const maps = trace.maps[current.kind];
  const grouping = current.words && current.view !== "arithmetic" ? "words" : "tokens";
  const rowAxis = current.step === "reads" && maps.reading ? maps.reading : maps.queries;
  stage.setAttribute("aria-busy", "true");
  statusLine.replaceChildren();
  /** @type {Scene} */
  const scene = {
    state: current,
    maps,
    rows: trace.axes[rowAxis][grouping],
    columns: trace.axes[maps.keys][grouping],
    width: Math.max(300, stage.clientWidth - 16),
    strings: STRINGS[current.language],
    setStatus(...parts) {
      if (drawId === latestDrawId) statusLine.replaceChildren(...parts);
    },
    setState: applyChanges,
  };
  const focused = document.activeElement?.id;
  document.documentElement.lang = current.language;
  document.documentElement.dataset.theme = current.dark ? "dark" : "light";
  header.replaceChildren(...topBar(scene, (format) => download(figure, format, `attention-${current.view}`)));
  toolbar.replaceChildren(...toolbarGroups(scene));
  if (focused) document.getElementById(focused)?.focus();

  const canvas = current.view === "reading" && trace.canvases[maps.keys];
  const view = await (canvas ? drawCanvas(scene, canvas) : VIEWS[current.view](scene));
  if (drawId !== latestDrawId) return; // A later change has overtaken this one.
  if (stage.contains(document.activeElement)) stage.focus({ preventScroll: true });
  currentView = view;
  figure.replaceChildren(html("figcaption", {}, figureTitle(scene)), view.node);
  const hint = view.hint ?? scene.strings.hints[current.view];
  footer.replaceChildren(html("p", {}, hint), html("p", {}, footnotes(scene)));
  stage.setAttribute("aria-label", hint);
  stage.setAttribute("aria-busy", "false");
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const view = /** @type {ViewName | undefined} */ (Object.keys(VIEWS)[Number(event.key) - 1]);
  if (event.key in ARROWS) {
    event.preventDefault();
    stage.focus({ preventScroll: true });
    currentView?.move(...ARROWS[event.key]);
  } else if (event.key === "Enter" && event.target === stage) currentView?.enter?.();
  else if (view) applyChanges({ view });
});

let drawnWidth = stage.clientWidth;
new ResizeObserver(() =>
  requestAnimationFrame(() => {
    // In a notebook the page is in an iframe, which it resizes to fit its content.
    const frame = /** @type {HTMLElement | null} */ (window.frameElement);
    if (frame) frame.style.height = `${Math.min(MAX_IFRAME_HEIGHT, document.documentElement.offsetHeight + 2)}px`;
    if (Math.abs(stage.clientWidth - drawnWidth) < MIN_RESIZE_FOR_REDRAW) return;
    drawnWidth = stage.clientWidth;
    draw();
  }),
).observe(document.body);
draw();
