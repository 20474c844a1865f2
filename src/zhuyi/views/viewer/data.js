// The trace's numbers: unpacked a layer at a time, and only when a view asks.

/** @type {TraceData} */
export const trace = JSON.parse(document.getElementById("trace")?.textContent ?? "");

const KEPT_WEIGHTS = 40e6;

/** @param {number} bits */
function fromHalf(bits) {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  return (bits >> 15 ? -1 : 1) * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

/** @param {string} packed @param {string} type */
export async function unpack(packed, type) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const buffer = await new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).arrayBuffer();
  if (type === "float32") return new Float32Array(buffer);
  const codes = type === "uint8" ? new Uint8Array(buffer) : new Uint16Array(buffer);
  const masked = 256 ** codes.BYTES_PER_ELEMENT - 1;
  const meanings = new Float32Array(masked + 1).map((_, code) => {
    if (type === "float16") return fromHalf(code);
    return code === masked ? Number.NaN : (code / (masked - 1)) ** 2;
  });
  const values = new Float32Array(codes.length);
  for (let i = 0; i < codes.length; i++) values[i] = meanings[codes[i]];
  return values;
}

/** @type {Map<string, Float32Array>} */
const unpacked = new Map();

/** @param {string} axis */
export function tokenCount(axis) {
  return trace.axes[axis].tokens.at(-1)?.end ?? 0;
}

/** One matrix for each of these heads, token by token. @param {Maps} maps @param {number} layer @param {number[]} heads */
export async function headMatrices(maps, layer, heads) {
  const key = `${Object.values(trace.maps).indexOf(maps)} ${layer}`;
  const values = unpacked.get(key) ?? (await unpack(maps.blocks[maps.layers.indexOf(layer)], trace.precision.weights));
  if (unpacked.size * values.length > KEPT_WEIGHTS) unpacked.clear();
  unpacked.set(key, values);
  const [rows, columns] = [tokenCount(maps.queries), tokenCount(maps.keys)];
  return heads.map((head) => {
    const start = maps.heads.indexOf(head) * rows * columns;
    return { rows, columns, values: values.subarray(start, start + rows * columns) };
  });
}

/**
 * The mean of some matrices, by units: summed over keys and averaged over queries, so rows still sum to 1.
 * @param {Matrix[]} matrices @param {Unit[]} rows @param {Unit[]} columns
 * @returns {Matrix}
 */
export function merged(matrices, rows, columns) {
  const values = new Float32Array(rows.length * columns.length).fill(Number.NaN);
  const columnOf = columns.flatMap((unit, index) => Array(unit.end - unit.first).fill(index));
  for (const matrix of matrices) {
    rows.forEach((unit, row) => {
      const share = 1 / (unit.end - unit.first) / matrices.length;
      for (let query = unit.first; query < unit.end; query++) {
        for (let key = 0; key < matrix.columns; key++) {
          const weight = matrix.values[query * matrix.columns + key];
          const cell = row * columns.length + columnOf[key];
          if (weight >= 0) values[cell] = (values[cell] || 0) + weight * share;
        }
      }
    });
  }
  return { rows: rows.length, columns: columns.length, values };
}

/** @param {Maps} maps @param {number} layer @param {number} head */
export function isAblated(maps, layer, head) {
  return maps.ablated.some((off) => off[0] === layer && off[1] === head);
}

/** The chosen heads but for those switched off, whose zeros would thin a mean. @param {State} state @param {Maps} maps */
export function liveHeads({ layer, heads }, maps) {
  const live = heads.filter((head) => !isAblated(maps, layer, head));
  return live.length ? live : heads;
}

/** The mean of the chosen heads. @param {Scene} scene */
export async function meanMatrix({ state, maps, rows, columns }) {
  return merged(await headMatrices(maps, state.layer, liveHeads(state, maps)), rows, columns);
}

/** @param {Matrix} matrix @param {number} row */
export function rowOf(matrix, row) {
  return [...matrix.values.subarray(row * matrix.columns, (row + 1) * matrix.columns)];
}

/** @param {Matrix} matrix @param {number} column */
export function columnOf(matrix, column) {
  return Array.from({ length: matrix.rows }, (_, row) => matrix.values[row * matrix.columns + column]);
}

/** @param {Float32Array | number[]} values */
export function highest(values) {
  let most = 0;
  for (const value of values) if (value > most) most = value;
  return most;
}

/** The indices of the largest weights, largest first. @param {number[]} weights @param {number} count */
export function strongest(weights, count) {
  const seen = [...weights.keys()].filter((index) => weights[index] > 0);
  return seen.sort((a, b) => weights[b] - weights[a]).slice(0, count);
}

/** @param {Unit[]} units @param {number} token */
export function unitAt(units, token) {
  return Math.max(
    0,
    units.findLastIndex((unit) => unit.first <= token),
  );
}

/** With as many digits as the page holds. @param {number} weight */
export function formatWeight(weight) {
  const { weights, floor } = trace.precision;
  if (weights !== "uint8") return weight.toFixed(4);
  return floor && weight === 0 ? `< ${floor}` : `≈ ${weight.toFixed(3)}`;
}
