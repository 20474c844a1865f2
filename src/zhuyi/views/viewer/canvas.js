// The reading view of an image or a recording: the selected word's attention is drawn over the patches or frames.

import { maxValue, meanMatrix, trace } from "./data.js";
import { html, setAttributes, svg } from "./dom.js";
import { tokenSelector } from "./pointer.js";
import { colourScaleMax, paragraph, shadeWords } from "./reading.js";

// Heights in pixels.
const MAX_IMAGE_HEIGHT = 440;
const SPECTROGRAM_HEIGHT = 150;
const BARS_HEIGHT = 60;
const TIME_AXIS_HEIGHT = 20;
const PLAYBACK_LEAD_SECONDS = 0.3;

/**
 * The audio element is kept across redraws, so that playback continues while heads are selected.
 * @type {HTMLAudioElement | undefined}
 */
let player;

/**
 * Return the width and height at which to show an image or spectrogram.
 * @param {Canvas} canvas @param {number} maxWidth
 */
async function displaySize(canvas, maxWidth) {
  if (canvas.seconds) return [Math.min(maxWidth, Math.max(480, 240 * canvas.seconds)), SPECTROGRAM_HEIGHT];
  const image = html("img", { src: canvas.picture });
  await image.decode();
  const scale = Math.min(maxWidth / image.width, MAX_IMAGE_HEIGHT / image.height);
  return [scale * image.width, scale * image.height];
}

/** Draw the ticks and labels of the time axis. @param {number} seconds @param {number} width */
function timeAxis(seconds, width) {
  const step = [0.1, 0.2, 0.5, 1, 2, 5].find((candidate) => (width * candidate) / seconds > 60) ?? 10;
  const times = Array.from({ length: Math.ceil((seconds * (1 - 30 / width)) / step) }, (_, count) => count * step);
  return times.flatMap((time) => {
    const x = (width * time) / seconds;
    return [
      svg("rect", { class: "hatch", x, y: SPECTROGRAM_HEIGHT + BARS_HEIGHT, width: 1, height: TIME_AXIS_HEIGHT }),
      svg(
        "text",
        { class: "special", x: x + 4, y: SPECTROGRAM_HEIGHT + BARS_HEIGHT + 15, "font-size": 11 },
        `${+time.toFixed(1)} s`,
      ),
    ];
  });
}

/** @param {Scene} scene @param {Canvas} canvas @returns {Promise<View>} */
export async function drawCanvas(scene, canvas) {
  const { state, maps, rows, strings } = scene;
  const { first, seconds } = canvas;
  const isCrossAttention = maps.queries !== maps.keys;
  const [width, height] = await displaySize(canvas, scene.width);
  const cellWidth = width / canvas.columns;
  const cellHeight = height / canvas.rows;
  const boxes = Array.from({ length: canvas.rows * canvas.columns }, (_, cell) => ({
    x: cellWidth * (cell % canvas.columns),
    y: cellHeight * Math.floor(cell / canvas.columns),
    width: cellWidth,
    height: cellHeight,
  }));
  const cells = boxes.map((box, cell) =>
    svg("rect", {
      ...box,
      fill: seconds ? "#0072b2" : "#4d5461",
      pointerenter: () => selector.select(!isCrossAttention, first + cell),
      click: () => playFrom(cell),
    }),
  );
  const bars = seconds ? boxes.map(({ x }) => svg("rect", { class: "weight", x, width: cellWidth })) : [];
  const cursor = svg("rect", { class: "cursor", visibility: "hidden" });
  const playhead = svg("rect", { class: "cursor", width: 0.1, height: height + BARS_HEIGHT, visibility: "hidden" });
  const picture = svg(
    "svg",
    { width, height: seconds ? height + BARS_HEIGHT + TIME_AXIS_HEIGHT : height, "shape-rendering": "crispEdges" },
    svg("image", { href: canvas.picture, width, height, preserveAspectRatio: "none" }),
    ...cells,
    ...bars,
    ...(seconds ? timeAxis(seconds, width) : []),
    cursor,
    playhead,
  );
  // In self-attention among the cells, the only text is the [CLS] tokens before them.
  const text = paragraph(isCrossAttention ? rows : rows.slice(0, first), (index) => selector.select(true, index));
  for (const { label, probability } of trace.findings) {
    text.node.append(" ", html("span", { class: "label" }, `${label} ${(100 * probability).toFixed(1)}%`));
  }

  let strongestCell = 0;
  const selector = tokenSelector(scene, await meanMatrix(scene), isCrossAttention, (isQuery, index, weights) => {
    const isWord = isQuery && isCrossAttention;
    const selectedBox = isWord ? undefined : boxes[index - first];
    setAttributes(cursor, { ...selectedBox, visibility: selectedBox ? "visible" : "hidden" });
    shadeWords(text.spans, isQuery ? [] : weights, state.dark);
    if (isQuery) text.spans[index]?.classList.add("chosen");
    const cellWeights = isQuery ? weights.slice(first, first + cells.length) : [];
    const scaleMax = colourScaleMax(cellWeights, cells.length);
    strongestCell = Math.max(0, cellWeights.indexOf(maxValue(cellWeights)));
    cells.forEach((cell, number) => {
      const strength = cellWeights[number] / scaleMax || 0;
      if (seconds) {
        const barHeight = (BARS_HEIGHT - 4) * strength;
        setAttributes(cell, { "fill-opacity": 0.6 * strength });
        setAttributes(bars[number], { y: height + BARS_HEIGHT - barHeight, height: barHeight });
      } else {
        // An image is shaded where the query does not attend.
        setAttributes(cell, { "fill-opacity": isQuery ? 0.8 * (1 - strength) : 0 });
      }
    });
  });
  selector.move(0, 0);

  /** @param {number} cell */
  function playFrom(cell) {
    if (!player || !seconds) return;
    player.currentTime = Math.max(0, (seconds * cell) / cells.length - PLAYBACK_LEAD_SECONDS);
    player.play();
  }

  if (canvas.sound && seconds) {
    player ??= html("audio", { controls: "", src: canvas.sound });
    const audio = player;
    const movePlayhead = () => {
      setAttributes(playhead, { x: (width * audio.currentTime) / seconds, visibility: "visible" });
      if (!audio.paused && playhead.isConnected) requestAnimationFrame(movePlayhead);
    };
    audio.onplay = movePlayhead;
    audio.onseeked = movePlayhead;
    text.node.addEventListener("click", () => playFrom(strongestCell));
  }
  const imageHint = isCrossAttention ? strings.looking : strings.patches;
  return {
    node: html("div", {}, text.node, picture, ...(player ? [player] : [])),
    hint: seconds ? strings.listening : imageHint,
    move: (dx, dy) => (isCrossAttention ? selector.move(dx, -dy) : selector.move(dx + dy * canvas.columns, 0)),
    enter: () => playFrom(strongestCell),
  };
}
