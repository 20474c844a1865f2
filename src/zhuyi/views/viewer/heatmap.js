// The heat map view: a row for each query and a column for each key.

import { cssColour, heatColour, paintMatrix } from "./colours.js";
import { formatWeight, groupIndexOf, maxValue, meanMatrix, rowOf, topIndices } from "./data.js";
import { clamp, clampIndex, html, setAttributes, svg, textWidth, tokenLabel, truncateLabel } from "./dom.js";

const MAX_VECTOR_CELLS = 6000; // More cells than this are drawn as one bitmap.
const FAINT_WEIGHT = 0.3; // If all weights are below this, the colour scale ends at the largest instead of at 1.
// Lengths are in pixels.
const LABEL_FONT_SIZE = 13;
const MIN_LABEL_SPACING = 9;
const MAX_CELL_SIZE = 34;
const ZOOMED_CELL_SIZE = 16;
const MAX_GRID_HEIGHT = 900;
const LEGEND_WIDTH = 120;
const LEGEND_HEIGHT = 190;

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawHeatmap(scene) {
  const { state, rows, columns, strings } = scene;
  const matrix = await meanMatrix(scene);
  const largest = maxValue(matrix.values);
  const scaleMax = largest >= FAINT_WEIGHT ? 1 : largest;
  const maxLabelWidth = (/** @type {TokenGroup[]} */ groups) =>
    maxValue(groups.map((group) => textWidth(truncateLabel(group.label), LABEL_FONT_SIZE)));
  const left = Math.ceil(maxLabelWidth(rows)) + 12;
  const fittingSize = Math.min((scene.width - left - LEGEND_WIDTH) / columns.length, MAX_GRID_HEIGHT / rows.length);
  const cellSize = clamp(fittingSize, state.zoom ? ZOOMED_CELL_SIZE : 0.5, MAX_CELL_SIZE);
  const upright = maxLabelWidth(columns) <= cellSize;
  const topMargin = upright ? 24 : Math.ceil(maxLabelWidth(columns) * 0.85) + 20;
  const width = cellSize * columns.length;
  const height = cellSize * rows.length;

  const labelStride = Math.ceil(MIN_LABEL_SPACING / cellSize);
  const fontSize = Math.min(LABEL_FONT_SIZE, cellSize * labelStride);
  /** @param {TokenGroup[]} groups @param {(centre: number) => import("./dom.js").Attributes} positionAt */
  const labels = (groups, positionAt) =>
    groups.flatMap((group, index) => {
      const attributes = {
        class: group.special ? "special" : undefined,
        "font-size": fontSize,
        ...positionAt((index + 0.5) * cellSize),
      };
      return index % labelStride ? [] : [svg("text", attributes, truncateLabel(group.label))];
    });
  const cursor = svg("rect", {
    class: "cursor",
    width: Math.max(cellSize, 4),
    height: Math.max(cellSize, 4),
    visibility: "hidden",
  });
  const surface = svg("rect", {
    class: "surface",
    width,
    height,
    pointermove: showTooltip,
    pointerleave: () => tooltip.remove(),
  });
  const picture = svg(
    "svg",
    {
      width: left + width + LEGEND_WIDTH,
      height: topMargin + Math.max(height, LEGEND_HEIGHT) + 8,
      role: "img",
      "aria-label": strings.views.heatmap,
    },
    maskPattern(),
    svg(
      "g",
      { transform: `translate(${left} ${topMargin})` },
      svg("rect", { width, height, fill: "url(#masked)" }),
      heatmapCells(matrix, cellSize, scaleMax, state.dark),
      ...labels(rows, (centre) => ({ x: -7, y: centre + fontSize * 0.35, "text-anchor": "end" })),
      ...labels(columns, (centre) =>
        upright
          ? { x: centre, y: -8, "text-anchor": "middle" }
          : { transform: `translate(${centre + 2} -7) rotate(-55)` },
      ),
      colourBar(width + 22, scaleMax, matrix.values.some(Number.isNaN), scene),
      surface,
      cursor,
    ),
  );
  const tooltip = html("div", { class: "tip" });
  const node = html("div", {}, picture, labelStride > 1 ? html("p", { class: "legend" }, strings.fewLabels) : "");
  let row = groupIndexOf(rows, state.query);
  let column = topIndices(rowOf(matrix, row), 1)[0] ?? 0;

  function describeCell() {
    const weight = matrix.values[row * matrix.columns + column];
    return [
      tokenLabel(rows[row]),
      " → ",
      tokenLabel(columns[column]),
      ` ${Number.isNaN(weight) ? strings.masked : formatWeight(weight)}`,
    ];
  }

  /** @param {number} dx @param {number} dy */
  function move(dx, dy) {
    row = clampIndex(row + dy, rows.length);
    column = clampIndex(column + dx, columns.length);
    state.query = rows[row].first;
    setAttributes(cursor, { x: column * cellSize, y: row * cellSize, visibility: "visible" });
    scene.setStatus(...describeCell());
  }

  /** @param {PointerEvent} event */
  function showTooltip(event) {
    const box = surface.getBoundingClientRect();
    const hoveredColumn = Math.floor((event.clientX - box.left) / cellSize);
    const hoveredRow = Math.floor((event.clientY - box.top) / cellSize);
    move(hoveredColumn - column, hoveredRow - row);
    tooltip.replaceChildren(...describeCell());
    tooltip.style.cssText = `left:${Math.min(event.clientX + 14, innerWidth - 220)}px;top:${event.clientY + 16}px`;
    node.append(tooltip);
  }

  move(0, 0);
  return { node, move };
}

/** @param {Matrix} matrix @param {number} cellSize @param {number} scaleMax @param {boolean} dark */
function heatmapCells(matrix, cellSize, scaleMax, dark) {
  if (matrix.values.length > MAX_VECTOR_CELLS) {
    const width = cellSize * matrix.columns;
    const height = cellSize * matrix.rows;
    const href = paintMatrix(matrix, scaleMax, dark, Math.floor(Math.max(width, height))).toDataURL();
    return svg("image", { href, width, height, preserveAspectRatio: "none", "image-rendering": "pixelated" });
  }
  const group = svg("g", { "shape-rendering": "crispEdges" });
  matrix.values.forEach((weight, index) => {
    if (Number.isNaN(weight)) return;
    const x = (index % matrix.columns) * cellSize;
    const y = Math.floor(index / matrix.columns) * cellSize;
    group.append(
      svg("rect", {
        x,
        y,
        width: cellSize,
        height: cellSize,
        fill: cssColour(heatColour(weight / (scaleMax || 1), dark)),
      }),
    );
  });
  return group;
}

function maskPattern() {
  const tile = { id: "masked", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("defs", {}, svg("pattern", tile, svg("rect", { class: "hatch", width: 1.2, height: 6 })));
}

/** @param {number} left @param {number} scaleMax @param {boolean} hasMask @param {Scene} scene */
function colourBar(left, scaleMax, hasMask, { state, strings }) {
  const shades = Array.from({ length: 30 }, (_, step) =>
    svg("rect", { y: 20 + 4 * step, width: 12, height: 4, fill: cssColour(heatColour(1 - step / 29, state.dark)) }),
  );
  /** @param {number} x @param {number} y @param {string} text */
  const note = (x, y, text) => svg("text", { class: "special", x, y, "font-size": 11 }, text);
  const ticks = [1, 0.5, 0].map((fraction) =>
    note(17, 27 + 114 * (1 - fraction), String(Number((fraction * scaleMax).toPrecision(2)))),
  );
  const mask = [
    svg("rect", { class: "swatch", y: 156, width: 12, height: 12, fill: "url(#masked)" }),
    note(17, 166, strings.masked),
  ];
  const parts = [note(0, 11, strings.weight), ...shades, ...ticks, ...(hasMask ? mask : [])];
  return svg("g", { transform: `translate(${left} 0)`, "shape-rendering": "crispEdges" }, ...parts);
}
