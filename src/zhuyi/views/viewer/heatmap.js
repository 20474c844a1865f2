// A row for each query, a column for each key.

import { css, heat, paint } from "./colours.js";
import { formatWeight, highest, meanMatrix, rowOf, strongest, unitAt } from "./data.js";
import { brief, html, quoted, svg, textWidth, update, within } from "./dom.js";

const MOST_SHAPES = 6000; // Beyond that the cells are one image.
const [LABEL, SMALLEST_LABEL] = [13, 9];

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawHeatmap(scene) {
  const { state, rows, columns, words } = scene;
  const matrix = await meanMatrix(scene);
  const top = highest(matrix.values) >= 0.3 ? 1 : highest(matrix.values);
  const widest = (/** @type {Unit[]} */ units) => highest(units.map((unit) => textWidth(brief(unit.label), LABEL)));
  const left = Math.ceil(widest(rows)) + 12;
  const fitting = Math.min((scene.width - left - 120) / columns.length, 900 / rows.length);
  const cell = Math.min(34, Math.max(state.zoom ? 16 : 0.5, fitting));
  const upright = widest(columns) <= cell;
  const above = upright ? 24 : Math.ceil(widest(columns) * 0.85) + 20;
  const [width, height] = [cell * columns.length, cell * rows.length];

  const every = Math.ceil(SMALLEST_LABEL / cell);
  const size = Math.min(LABEL, cell * every);
  /** @param {Unit[]} units @param {(middle: number) => import("./dom.js").Attributes} place */
  const labels = (units, place) =>
    units.flatMap((unit, index) => {
      const attributes = {
        class: unit.special ? "special" : undefined,
        "font-size": size,
        ...place((index + 0.5) * cell),
      };
      return index % every ? [] : [svg("text", attributes, brief(unit.label))];
    });
  const cursor = svg("rect", {
    class: "cursor",
    width: Math.max(cell, 4),
    height: Math.max(cell, 4),
    visibility: "hidden",
  });
  const surface = svg("rect", {
    class: "surface",
    width,
    height,
    pointermove: follow,
    pointerleave: () => tip.remove(),
  });
  const picture = svg(
    "svg",
    {
      width: left + width + 120,
      height: above + Math.max(height, 190) + 8,
      role: "img",
      "aria-label": words.views.heatmap,
    },
    hatching(),
    svg(
      "g",
      { transform: `translate(${left} ${above})` },
      svg("rect", { width, height, fill: "url(#masked)" }),
      cells(matrix, cell, top, state.dark),
      ...labels(rows, (middle) => ({ x: -7, y: middle + size * 0.35, "text-anchor": "end" })),
      ...labels(columns, (middle) =>
        upright
          ? { x: middle, y: -8, "text-anchor": "middle" }
          : { transform: `translate(${middle + 2} -7) rotate(-55)` },
      ),
      legend(width + 22, top, matrix.values.some(Number.isNaN), scene),
      surface,
      cursor,
    ),
  );
  const tip = html("div", { class: "tip" });
  const node = html("div", {}, picture, every > 1 ? html("p", { class: "legend" }, words.fewLabels) : "");
  let row = unitAt(rows, state.query);
  let column = strongest(rowOf(matrix, row), 1)[0] ?? 0;

  function described() {
    const weight = matrix.values[row * matrix.columns + column];
    return [
      quoted(rows[row]),
      " → ",
      quoted(columns[column]),
      ` ${Number.isNaN(weight) ? words.masked : formatWeight(weight)}`,
    ];
  }

  /** @param {number} across @param {number} down */
  function move(across, down) {
    [row, column] = [within(row + down, rows.length), within(column + across, columns.length)];
    state.query = rows[row].first;
    update(cursor, { x: column * cell, y: row * cell, visibility: "visible" });
    scene.say(...described());
  }

  /** @param {PointerEvent} event */
  function follow(event) {
    const box = surface.getBoundingClientRect();
    move(Math.floor((event.clientX - box.left) / cell) - column, Math.floor((event.clientY - box.top) / cell) - row);
    tip.replaceChildren(...described());
    tip.style.cssText = `left:${Math.min(event.clientX + 14, innerWidth - 220)}px;top:${event.clientY + 16}px`;
    node.append(tip);
  }

  move(0, 0);
  return { node, move };
}

/** @param {Matrix} matrix @param {number} cell @param {number} top @param {boolean} dark */
function cells(matrix, cell, top, dark) {
  if (matrix.values.length > MOST_SHAPES) {
    const [width, height] = [cell * matrix.columns, cell * matrix.rows];
    const href = paint(matrix, top, dark, Math.floor(Math.max(width, height))).toDataURL();
    return svg("image", { href, width, height, preserveAspectRatio: "none", "image-rendering": "pixelated" });
  }
  const group = svg("g", { "shape-rendering": "crispEdges" });
  matrix.values.forEach((weight, index) => {
    const [x, y] = [(index % matrix.columns) * cell, Math.floor(index / matrix.columns) * cell];
    if (weight >= 0)
      group.append(svg("rect", { x, y, width: cell, height: cell, fill: css(heat(weight / (top || 1), dark)) }));
  });
  return group;
}

function hatching() {
  const tile = { id: "masked", width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" };
  return svg("defs", {}, svg("pattern", tile, svg("rect", { class: "hatch", width: 1.2, height: 6 })));
}

/** @param {number} left @param {number} top @param {boolean} hasMask @param {Scene} scene */
function legend(left, top, hasMask, { state, words }) {
  const shades = Array.from({ length: 30 }, (_, step) =>
    svg("rect", { y: 20 + 4 * step, width: 12, height: 4, fill: css(heat(1 - step / 29, state.dark)) }),
  );
  /** @param {number} x @param {number} y @param {string} text */
  const note = (x, y, text) => svg("text", { class: "special", x, y, "font-size": 11 }, text);
  const ticks = [1, 0.5, 0].map((share) =>
    note(17, 27 + 114 * (1 - share), String(Number((share * top).toPrecision(2)))),
  );
  const mask = [
    svg("rect", { class: "swatch", y: 156, width: 12, height: 12, fill: "url(#masked)" }),
    note(17, 166, words.masked),
  ];
  const parts = [note(0, 11, words.weight), ...shades, ...ticks, ...(hasMask ? mask : [])];
  return svg("g", { transform: `translate(${left} 0)`, "shape-rendering": "crispEdges" }, ...parts);
}
