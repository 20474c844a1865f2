// An image or a recording in the place of the source: point at a word, and see where it looks or listens.

import { highest, meanMatrix, trace } from "./data.js";
import { html, svg, update } from "./dom.js";
import { wordPointer } from "./pointer.js";
import { lightWords, paragraph } from "./reading.js";

const TALLEST = 440;
const [SPECTRUM, BARS, RULER] = [150, 60, 20];

/** It outlives a redraw, so that the sound goes on while heads are chosen. @type {HTMLAudioElement | undefined} */
let player;

/** @param {Canvas} canvas @param {number} room */
async function sizeOf(canvas, room) {
  if (canvas.seconds) return [Math.min(room, Math.max(480, 240 * canvas.seconds)), SPECTRUM];
  const image = html("img", { src: canvas.picture });
  await image.decode();
  const scale = Math.min(room / image.width, TALLEST / image.height);
  return [scale * image.width, scale * image.height];
}

/** Seconds along the lower edge. @param {number} seconds @param {number} width */
function timeMarks(seconds, width) {
  const step = [0.1, 0.2, 0.5, 1, 2, 5].find((each) => (width * each) / seconds > 60) ?? 10;
  const times = Array.from({ length: Math.ceil((seconds * (1 - 30 / width)) / step) }, (_, count) => count * step);
  return times.flatMap((time) => {
    const x = (width * time) / seconds;
    return [
      svg("rect", { class: "hatch", x, y: SPECTRUM + BARS, width: 1, height: RULER }),
      svg("text", { class: "special", x: x + 4, y: SPECTRUM + BARS + 15, "font-size": 11 }, `${+time.toFixed(1)} s`),
    ];
  });
}

/** @param {Scene} scene @param {Canvas} canvas @returns {Promise<View>} */
export async function drawCanvas(scene, canvas) {
  const { state, maps, rows, words } = scene;
  const { first, seconds } = canvas;
  const hasText = maps.queries !== maps.keys;
  const [width, height] = await sizeOf(canvas, scene.width);
  const [across, down] = [width / canvas.columns, height / canvas.rows];
  const boxes = Array.from({ length: canvas.rows * canvas.columns }, (_, cell) => ({
    x: across * (cell % canvas.columns),
    y: down * Math.floor(cell / canvas.columns),
    width: across,
    height: down,
  }));
  const cells = boxes.map((box, cell) =>
    svg("rect", {
      ...box,
      fill: seconds ? "#0072b2" : "#4d5461",
      pointerenter: () => pointer.point(!hasText, first + cell),
      click: () => playFrom(cell),
    }),
  );
  const bars = seconds ? boxes.map(({ x }) => svg("rect", { class: "weight", x, width: across })) : [];
  const cursor = svg("rect", { class: "cursor", visibility: "hidden" });
  const playhead = svg("rect", { class: "cursor", width: 0.1, height: height + BARS, visibility: "hidden" });
  const picture = svg(
    "svg",
    { width, height: seconds ? height + BARS + RULER : height, "shape-rendering": "crispEdges" },
    svg("image", { href: canvas.picture, width, height, preserveAspectRatio: "none" }),
    ...cells,
    ...bars,
    ...(seconds ? timeMarks(seconds, width) : []),
    cursor,
    playhead,
  );
  // Beside the cells' own attention, the text has the tokens that stand for the whole.
  const text = paragraph(hasText ? rows : rows.slice(0, first), (index) => pointer.point(true, index));
  for (const { label, probability } of trace.findings) {
    text.node.append(" ", html("span", { class: "label" }, `${label} ${(100 * probability).toFixed(1)}%`));
  }

  let strongestCell = 0;
  const pointer = wordPointer(scene, await meanMatrix(scene), hasText, (isQuery, index, weights) => {
    const isCell = (!isQuery || !hasText) && boxes[index - first];
    update(cursor, { ...(isCell || {}), visibility: isCell ? "visible" : "hidden" });
    lightWords(text.spans, isQuery ? [] : weights, state.dark);
    if (isQuery) text.spans[index]?.classList.add("chosen");
    const own = isQuery ? weights.slice(first, first + cells.length) : [];
    const top = Math.max(highest(own), Math.min(1, 4 / cells.length));
    strongestCell = Math.max(0, own.indexOf(highest(own)));
    cells.forEach((cell, number) => {
      const share = own[number] / top || 0;
      update(cell, { "fill-opacity": seconds ? 0.6 * share : isQuery ? 0.8 * (1 - share) : 0 });
      if (seconds) update(bars[number], { y: height + BARS - (BARS - 4) * share, height: (BARS - 4) * share });
    });
  });
  pointer.move(0, 0);

  /** @param {number} cell */
  function playFrom(cell) {
    if (!player || !seconds) return;
    player.currentTime = Math.max(0, (seconds * cell) / cells.length - 0.3);
    player.play();
  }

  if (canvas.sound && seconds) {
    player ??= html("audio", { controls: "", src: canvas.sound });
    const own = player;
    const follow = () => {
      update(playhead, { x: (width * own.currentTime) / seconds, visibility: "visible" });
      if (!own.paused && playhead.isConnected) requestAnimationFrame(follow);
    };
    own.onplay = follow;
    own.onseeked = follow;
    text.node.addEventListener("click", () => playFrom(strongestCell));
  }
  return {
    node: html("div", {}, text.node, picture, ...(player ? [player] : [])),
    hint: seconds ? words.listening : hasText ? words.looking : words.patches,
    move: (by, lower) => (hasText ? pointer.move(by, -lower) : pointer.move(by + lower * canvas.columns, 0)),
    enter: () => playFrom(strongestCell),
  };
}
