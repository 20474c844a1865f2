// The lines view: keys in a row above, queries in a row below, and lines between them in a colour for each head.

import { headStroke } from "./colours.js";
import { columnOf, headMatrices, meanMatrix, poolMatrices, rowOf } from "./data.js";
import { html, isRightToLeft, svg, textWidth, truncateLabel } from "./dom.js";
import { tokenSelector } from "./pointer.js";

const KEY_ROW_Y = 30;
const QUERY_ROW_Y = 230;
const MAX_TOTAL_LINE_LENGTH = 120_000; // In pixels. The time to draw grows with the total length of the lines.
const MIN_LINE_WEIGHT = 0.03;
const WORD_FONT_SIZE = 15;
const OPACITY_LEVELS = 20;

/**
 * Spread words evenly over a row, and return the centre and width of each word's slot.
 * @param {TokenGroup[]} groups @param {number[]} widths @param {number} rowWidth
 */
function justify(groups, widths, rowWidth) {
  const extraGap = (rowWidth - sumWidths(widths)) / widths.length;
  const rightToLeft = isRightToLeft(groups);
  let edge = 0;
  return widths.map((width) => {
    edge += width + extraGap;
    const centre = edge - (width + extraGap) / 2;
    return { x: rightToLeft ? rowWidth - centre : centre, slotWidth: width + extraGap };
  });
}

/** @param {TokenGroup[]} groups */
function wordWidths(groups) {
  return groups.map((group) => textWidth(truncateLabel(group.label), WORD_FONT_SIZE) + 10);
}

/** @param {number[]} widths */
function sumWidths(widths) {
  return widths.reduce((sum, width) => sum + width);
}

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawLines(scene) {
  const { state, maps, rows, columns, strings } = scene;
  const tokenMatrices = await headMatrices(maps, state.layer, state.heads);
  const matrices = tokenMatrices.map((matrix) => poolMatrices([matrix], rows, columns));
  const keyWidths = wordWidths(columns);
  const queryWidths = wordWidths(rows);
  const minWidth = Math.max(sumWidths(keyWidths), sumWidths(queryWidths));
  const rowWidth = Math.max(minWidth, Math.min(scene.width, 1.8 * minWidth));
  const keys = justify(columns, keyWidths, rowWidth);
  const queries = justify(rows, queryWidths, rowWidth);

  const omissionNote = html("span");

  /**
   * Draw the strongest lines, as one SVG path for each head and opacity.
   * @param {[head: number, row: number, column: number, weight: number][]} lines
   */
  function paths(lines) {
    /** @type {Map<string, { head: number, opacity: number, d: string }>} */
    const bundles = new Map();
    let totalLength = 0;
    for (const [head, row, column, weight] of lines.sort((a, b) => b[3] - a[3])) {
      totalLength += Math.hypot(keys[column].x - queries[row].x, QUERY_ROW_Y - KEY_ROW_Y);
      if (totalLength > MAX_TOTAL_LINE_LENGTH) {
        omissionNote.textContent = strings.fewLines;
        break;
      }
      const headOffset = (head - (matrices.length - 1) / 2) * Math.min(2.2, 14 / matrices.length);
      const opacity = Math.ceil(Math.min(1, weight) * OPACITY_LEVELS) / OPACITY_LEVELS;
      const keyX = (keys[column].x + headOffset).toFixed(1);
      const queryX = (queries[row].x + headOffset).toFixed(1);
      const line = `M${keyX} ${KEY_ROW_Y}L${queryX} ${QUERY_ROW_Y}`;
      const bundle = `${head} ${opacity}`;
      bundles.set(bundle, { head, opacity, d: (bundles.get(bundle)?.d ?? "") + line });
    }
    return [...bundles.values()].map(({ head, opacity, d }) =>
      svg("path", {
        d,
        ...headStroke(state.heads[head]),
        "stroke-width": 2,
        "stroke-opacity": opacity,
      }),
    );
  }

  /** @type {Parameters<typeof paths>[0]} */
  const lines = [];
  matrices.forEach(({ values }, head) => {
    values.forEach((weight, cell) => {
      if (weight > MIN_LINE_WEIGHT)
        lines.push([head, Math.floor(cell / columns.length), cell % columns.length, weight]);
    });
  });
  const allPaths = svg("g", {}, ...paths(lines));
  const selectedPaths = svg("g");

  /** @param {TokenGroup[]} groups @param {typeof keys} slots @param {boolean} isQuery */
  const wordRow = (groups, slots, isQuery) =>
    groups.map((group, index) => {
      const { x, slotWidth } = slots[index];
      const y = isQuery ? QUERY_ROW_Y + 2 : KEY_ROW_Y - 28;
      return svg(
        "g",
        { class: "label", pointerenter: () => selector.select(isQuery, index) },
        svg("rect", { x: x - slotWidth / 2, y, width: slotWidth, height: 26, rx: 4 }),
        svg(
          "text",
          { class: group.special && "special", x, y: y + 18, "text-anchor": "middle", "font-size": WORD_FONT_SIZE },
          truncateLabel(group.label),
        ),
      );
    });
  const keyLabels = wordRow(columns, keys, false);
  const queryLabels = wordRow(rows, queries, true);
  const labels = [...keyLabels, ...queryLabels];

  function clearSelection() {
    allPaths.removeAttribute("opacity");
    selectedPaths.replaceChildren();
    for (const label of labels) label.classList.remove("chosen");
    scene.setStatus();
  }

  const selector = tokenSelector(scene, await meanMatrix(scene), true, (isQuery, index) => {
    clearSelection();
    allPaths.setAttribute("opacity", "0.1");
    const label = isQuery ? queryLabels[index] : keyLabels[index];
    label.classList.add("chosen");
    /** @type {typeof lines} */
    const selectedLines = [];
    matrices.forEach((matrix, head) => {
      const weights = isQuery ? rowOf(matrix, index) : columnOf(matrix, index);
      weights.forEach((weight, other) => {
        if (weight > MIN_LINE_WEIGHT / 3)
          selectedLines.push(isQuery ? [head, index, other, weight] : [head, other, index, weight]);
      });
    });
    selectedPaths.append(...paths(selectedLines));
  });
  clearSelection();

  const attributes = {
    width: rowWidth,
    height: QUERY_ROW_Y + 32,
    role: "img",
    "aria-label": strings.views.lines,
    pointerleave: clearSelection,
  };
  const legend = state.heads.map((head) =>
    html("span", { class: "entry" }, legendSwatch(head), strings.headsNamed([head])),
  );
  return {
    node: html(
      "div",
      {},
      svg("svg", attributes, allPaths, selectedPaths, ...labels),
      html("p", { class: "legend" }, ...legend, omissionNote),
    ),
    move(dx, dy) {
      selector.move(isRightToLeft(rows) ? -dx : dx, dy);
      document.querySelector(".label.chosen")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    },
  };
}

/** @param {number} head */
function legendSwatch(head) {
  return svg("svg", { width: 22, height: 8 }, svg("path", { d: "M0 4H22", "stroke-width": 3, ...headStroke(head) }));
}
