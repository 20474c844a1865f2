// The page: one state, drawn anew at each change.

import { drawArithmetic } from "./arithmetic.js";
import { drawCanvas } from "./canvas.js";
import { choices, topBar } from "./controls.js";
import { isAblated, liveHeads, trace } from "./data.js";
import { html } from "./dom.js";
import { drawHeatmap } from "./heatmap.js";
import { drawLines } from "./lines.js";
import { drawOverview } from "./overview.js";
import { drawReading } from "./reading.js";
import { download } from "./snapshot.js";
import { WORDS } from "./words.js";

const VIEWS = {
  reading: drawReading,
  heatmap: drawHeatmap,
  lines: drawLines,
  overview: drawOverview,
  arithmetic: drawArithmetic,
};
/** @type {Record<string, [number, number]>} */
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

// A language model's first token sees only itself, so its page opens on the last.
const isLanguageModel = Object.keys(trace.maps).join() === "decoder";
const usualQuery = isLanguageModel
  ? trace.axes[trace.maps.decoder.queries].tokens.slice(-1)[0].first
  : Number(trace.opening.step === "reads");

/** @type {State} */
const current = {
  ...trace.opening,
  language: trace.opening.language ?? (navigator.language.startsWith("zh") ? "zh" : "en"),
  dark: matchMedia("(prefers-color-scheme: dark)").matches,
  query: trace.findings[0]?.token ?? usualQuery,
  sort: "position",
  zoom: false,
};

const header = html("header");
const toolbar = html("div", { class: "choices" });
const readout = html("p", { id: "status", role: "status" });
const figure = html("figure");
const stage = html("main", { tabindex: 0 }, figure);
const footer = html("footer");
document.body.append(header, toolbar, readout, stage, footer);

/** @type {View | undefined} */
let shownView;
let drawings = 0;
let ownLayer = current.layer;

/** @param {Partial<State>} changes */
function applyChanges(changes) {
  Object.assign(current, changes);
  const maps = trace.maps[current.kind];
  const detailed = Object.keys(maps.arithmetic).map(Number);
  if (changes.kind) {
    const layer = current.kind === trace.opening.kind ? trace.opening.layer : (detailed[0] ?? maps.layers[0]);
    Object.assign(current, { layer, heads: maps.heads, sort: current.sort in maps.habits ? current.sort : "position" });
  }
  if (changes.kind || "layer" in changes) ownLayer = current.layer;
  // The arithmetic has few layers. Leaving it brings back the one that was chosen.
  current.layer = current.view === "arithmetic" && !detailed.includes(ownLayer) ? (detailed[0] ?? ownLayer) : ownLayer;
  draw();
}

/** @param {Scene} scene */
function figureTitle({ state, maps, words }) {
  if (state.view === "overview") return words.titles[state.kind];
  const heads = state.view === "arithmetic" ? state.heads.slice(0, 1) : liveHeads(state, maps);
  const which = heads.length > 1 && state.view !== "lines" ? words.meanOf(heads.length) : words.headsNamed(heads);
  const off = state.heads.filter((head) => isAblated(maps, state.layer, head));
  const notes = [
    off.length && `${words.headsNamed(off)} ${words.off}`,
    maps.reading && state.step === "reads" && words.byRead,
  ];
  return [words.titles[state.kind], words.layerNamed(state.layer), which, ...notes.filter(Boolean)].join(words.comma);
}

/** What the page rounds or leaves out. @param {Scene} scene */
function remarks({ state, words }) {
  const { weights, floor, vectors } = trace.precision;
  const halved = vectors === "float16" && state.view === "arithmetic";
  const off = trace.ablated && `${trace.ablated} ${words.off}.`;
  return [off, words.rounded[weights], floor && words.floored(floor), halved && words.halved, words.caution]
    .filter(Boolean)
    .join(" ");
}

async function draw() {
  const drawing = ++drawings;
  const maps = trace.maps[current.kind];
  const grouping = current.words && current.view !== "arithmetic" ? "words" : "tokens";
  stage.setAttribute("aria-busy", "true");
  readout.replaceChildren();
  /** @type {Scene} */
  const scene = {
    state: current,
    maps,
    rows: trace.axes[(current.step === "reads" && maps.reading) || maps.queries][grouping],
    columns: trace.axes[maps.keys][grouping],
    width: Math.max(300, stage.clientWidth - 16),
    words: WORDS[current.language],
    say: (...parts) => drawing === drawings && readout.replaceChildren(...parts),
    change: applyChanges,
  };
  const focused = document.activeElement?.id;
  document.documentElement.lang = current.language;
  document.documentElement.dataset.theme = current.dark ? "dark" : "light";
  header.replaceChildren(...topBar(scene, (format) => download(figure, format, `attention-${current.view}`)));
  toolbar.replaceChildren(...choices(scene));
  if (focused) document.getElementById(focused)?.focus();

  const canvas = current.view === "reading" && trace.canvases[maps.keys];
  const view = await (canvas ? drawCanvas(scene, canvas) : VIEWS[current.view](scene));
  if (drawing !== drawings) return; // A later change has overtaken this one.
  if (stage.contains(document.activeElement)) stage.focus({ preventScroll: true });
  shownView = view;
  figure.replaceChildren(html("figcaption", {}, figureTitle(scene)), view.node);
  const hint = view.hint ?? scene.words.hints[current.view];
  footer.replaceChildren(html("p", {}, hint), html("p", {}, remarks(scene)));
  stage.setAttribute("aria-label", hint);
  stage.setAttribute("aria-busy", "false");
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const view = /** @type {ViewName | undefined} */ (Object.keys(VIEWS)[Number(event.key) - 1]);
  if (event.key in ARROWS) {
    event.preventDefault();
    stage.focus({ preventScroll: true });
    shownView?.move(...ARROWS[event.key]);
  } else if (event.key === "Enter" && event.target === stage) shownView?.enter?.();
  else if (view) applyChanges({ view });
});

let drawnWidth = stage.clientWidth;
new ResizeObserver(() =>
  requestAnimationFrame(() => {
    // In a notebook the page is in a frame, which it fits to itself.
    const frame = /** @type {HTMLElement | null} */ (window.frameElement);
    if (frame) frame.style.height = `${Math.min(1100, document.documentElement.offsetHeight + 2)}px`;
    if (Math.abs(stage.clientWidth - drawnWidth) < 30) return;
    drawnWidth = stage.clientWidth;
    draw();
  }),
).observe(document.body);
draw();
