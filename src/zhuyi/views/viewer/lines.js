// Lines between the keys, above, and the queries, below; a colour for each head.

import { headStroke } from "./colours.js";
import { columnOf, headMatrices, meanMatrix, merged, rowOf } from "./data.js";
import { brief, html, runsLeftward, svg, textWidth } from "./dom.js";
import { wordPointer } from "./pointer.js";

const [KEYS_AT, QUERIES_AT] = [30, 230];
const MOST_INK = 120_000; // Pixels of line. The time to draw grows with them.
const FAINTEST = 0.03;

/** The middle of each word's room, and the room. @param {Unit[]} units @param {number[]} widths @param {number} whole */
function laidOut(units, widths, whole) {
  const spare = (whole - widths.reduce((sum, width) => sum + width)) / widths.length;
  const leftward = runsLeftward(units);
  let edge = 0;
  return widths.map((width) => {
    edge += width + spare;
    const middle = edge - (width + spare) / 2;
    return { x: leftward ? whole - middle : middle, room: width + spare };
  });
}

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawLines(scene) {
  const { state, maps, rows, columns, words } = scene;
  const raw = await headMatrices(maps, state.layer, state.heads);
  const matrices = raw.map((matrix) => merged([matrix], rows, columns));
  const widths = [columns, rows].map((units) => units.map((unit) => textWidth(brief(unit.label), 15) + 10));
  const needed = Math.max(...widths.map((side) => side.reduce((sum, width) => sum + width)));
  const whole = Math.max(needed, Math.min(scene.width, 1.8 * needed));
  const [keys, queries] = [laidOut(columns, widths[0], whole), laidOut(rows, widths[1], whole)];

  const omission = html("span");

  /** One path for each head and strength. @param {[head: number, row: number, column: number, weight: number][]} lines */
  function paths(lines) {
    /** @type {Map<number, string>} */
    const shapes = new Map();
    let ink = 0;
    for (const [head, row, column, weight] of lines.sort((a, b) => b[3] - a[3])) {
      ink += Math.hypot(keys[column].x - queries[row].x, QUERIES_AT - KEYS_AT);
      if (ink > MOST_INK) {
        omission.textContent = words.fewLines;
        break;
      }
      const apart = (head - (matrices.length - 1) / 2) * Math.min(2.2, 14 / matrices.length);
      const bundle = head * 100 + Math.ceil(Math.min(1, weight) * 20);
      const line = `M${(keys[column].x + apart).toFixed(1)} ${KEYS_AT}L${(queries[row].x + apart).toFixed(1)} ${QUERIES_AT}`;
      shapes.set(bundle, (shapes.get(bundle) ?? "") + line);
    }
    return [...shapes].map(([bundle, d]) =>
      svg("path", {
        d,
        ...headStroke(state.heads[Math.floor(bundle / 100)]),
        "stroke-width": 2,
        "stroke-opacity": (bundle % 100) / 20,
      }),
    );
  }

  /** @type {Parameters<typeof paths>[0]} */
  const lines = [];
  matrices.forEach(({ values }, head) => {
    values.forEach((weight, cell) => {
      if (weight > FAINTEST) lines.push([head, Math.floor(cell / columns.length), cell % columns.length, weight]);
    });
  });
  const all = svg("g", {}, ...paths(lines));
  const lit = svg("g");

  /** @param {Unit[]} units @param {typeof keys} places @param {boolean} isQuery */
  const row = (units, places, isQuery) =>
    units.map((unit, index) => {
      const { x, room } = places[index];
      const y = isQuery ? QUERIES_AT + 2 : KEYS_AT - 28;
      return svg(
        "g",
        { class: "label", pointerenter: () => pointer.point(isQuery, index) },
        svg("rect", { x: x - room / 2, y, width: room, height: 26, rx: 4 }),
        svg(
          "text",
          { class: unit.special && "special", x, y: y + 18, "text-anchor": "middle", "font-size": 15 },
          brief(unit.label),
        ),
      );
    });
  const labels = [row(columns, keys, false), row(rows, queries, true)];

  function release() {
    all.removeAttribute("opacity");
    lit.replaceChildren();
    for (const label of labels.flat()) label.classList.remove("chosen");
    scene.say();
  }

  const pointer = wordPointer(scene, await meanMatrix(scene), true, (isQuery, index) => {
    release();
    all.setAttribute("opacity", "0.1");
    labels[Number(isQuery)][index].classList.add("chosen");
    /** @type {typeof lines} */
    const own = [];
    matrices.forEach((matrix, head) => {
      (isQuery ? rowOf : columnOf)(matrix, index).forEach((weight, other) => {
        if (weight > FAINTEST / 3) own.push(isQuery ? [head, index, other, weight] : [head, other, index, weight]);
      });
    });
    lit.append(...paths(own));
  });
  release();

  const size = {
    width: whole,
    height: QUERIES_AT + 32,
    role: "img",
    "aria-label": words.views.lines,
    pointerleave: release,
  };
  const legend = state.heads.map((head) =>
    html("span", { class: "entry" }, headSample(head), words.headsNamed([head])),
  );
  return {
    node: html(
      "div",
      {},
      svg("svg", size, all, lit, ...labels.flat()),
      html("p", { class: "legend" }, ...legend, omission),
    ),
    move(across, down) {
      pointer.move(runsLeftward(rows) ? -across : across, down);
      document.querySelector(".label.chosen")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    },
  };
}

/** @param {number} head */
function headSample(head) {
  return svg("svg", { width: 22, height: 8 }, svg("path", { d: "M0 4H22", "stroke-width": 3, ...headStroke(head) }));
}
