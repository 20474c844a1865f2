// Pointing at a word among the queries or the keys, by mouse or by arrow keys.

import { columnOf, formatWeight, rowOf, strongest, unitAt } from "./data.js";
import { quoted, within } from "./dom.js";

/**
 * Calls `light` and tells the largest weights, now and whenever the pointer moves.
 * @param {Scene} scene @param {Matrix} matrix @param {boolean} twoSided Whether keys can be pointed at.
 * @param {(isQuery: boolean, index: number, weights: number[]) => void} light
 */
export function wordPointer(scene, matrix, twoSided, light) {
  const { state, rows, columns, words } = scene;
  const places = { query: unitAt(rows, state.query), key: 0 };
  let onQuery = true;

  /** @param {boolean} isQuery @param {number} index */
  function point(isQuery, index) {
    const [own, others] = isQuery ? [rows, columns] : [columns, rows];
    const weights = isQuery ? rowOf(matrix, index) : columnOf(matrix, index);
    onQuery = isQuery;
    places[isQuery ? "query" : "key"] = index;
    if (isQuery) state.query = rows[index].first;
    light(isQuery, index, weights);
    const listed = strongest(weights, 4).flatMap((other, rank) => [
      rank ? words.comma : "",
      quoted(others[other]),
      ` ${formatWeight(weights[other])}`,
    ]);
    scene.say(
      quoted(own[index]),
      isQuery ? words.attendsTo : words.attendedBy,
      ...(listed.length ? listed : [words.nothing]),
    );
  }

  /** @param {number} across @param {number} down */
  function move(across, down) {
    const isQuery = down && twoSided ? down > 0 : onQuery;
    point(isQuery, within(places[isQuery ? "query" : "key"] + across, isQuery ? rows.length : columns.length));
  }

  return { point, move };
}
