// Selecting a query or a key with the mouse or the arrow keys.

import { columnOf, formatWeight, groupIndexOf, rowOf, topIndices } from "./data.js";
import { clampIndex, tokenLabel } from "./dom.js";

const WEIGHTS_IN_STATUS = 4;

/**
 * Track the selected token. Each selection calls `highlight`, and lists its largest weights in the status line.
 * @param {Scene} scene @param {Matrix} matrix @param {boolean} keysAreSelectable
 * @param {(isQuery: boolean, index: number, weights: number[]) => void} highlight
 */
export function tokenSelector(scene, matrix, keysAreSelectable, highlight) {
  const { state, rows, columns, strings } = scene;
  let queryIndex = groupIndexOf(rows, state.query);
  let keyIndex = 0;
  let queryIsSelected = true;

  /** @param {boolean} isQuery @param {number} index */
  function select(isQuery, index) {
    queryIsSelected = isQuery;
    if (isQuery) {
      queryIndex = index;
      state.query = rows[index].first;
    } else {
      keyIndex = index;
    }
    const weights = isQuery ? rowOf(matrix, index) : columnOf(matrix, index);
    highlight(isQuery, index, weights);
    if (isQuery) scene.setStatus(tokenLabel(rows[index]), strings.attendsTo, ...largestWeights(columns, weights));
    else scene.setStatus(tokenLabel(columns[index]), strings.attendedBy, ...largestWeights(rows, weights));
  }

  /** @param {TokenGroup[]} groups @param {number[]} weights */
  function largestWeights(groups, weights) {
    const parts = topIndices(weights, WEIGHTS_IN_STATUS).flatMap((index, rank) => [
      rank > 0 ? strings.comma : "",
      tokenLabel(groups[index]),
      ` ${formatWeight(weights[index])}`,
    ]);
    return parts.length ? parts : [strings.nothing];
  }

  /**
   * Move sideways by `dx`. A step down switches to the queries, and up to the keys.
   * @param {number} dx @param {number} dy
   */
  function move(dx, dy) {
    const isQuery = dy !== 0 && keysAreSelectable ? dy > 0 : queryIsSelected;
    if (isQuery) select(true, clampIndex(queryIndex + dx, rows.length));
    else select(false, clampIndex(keyIndex + dx, columns.length));
  }

  return { select, move };
}
