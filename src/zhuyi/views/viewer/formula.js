// One query's attention, worked out afresh from the model's own queries, keys and values.

import { headMatrices, isAblated, rowOf, tokenCount, trace, unpack } from "./data.js";

/** @type {WeakMap<Arithmetic, Record<string, Float32Array>>} */
const vectorsOf = new WeakMap();

/** @param {Maps} maps @param {number} layer @param {number} head @param {number} query */
export async function workOut(maps, layer, head, query) {
  const formula = maps.arithmetic[layer];
  const arrays = vectorsOf.get(formula) ?? {};
  for (const [name, packed] of Object.entries(formula.arrays))
    arrays[name] ??= await unpack(packed, trace.precision.vectors);
  vectorsOf.set(formula, arrays);

  /** Of an array `[heads, length, features]`. @param {string} name @param {string} axis @param {number} token */
  function vector(name, axis, token) {
    const length = tokenCount(axis);
    const features = arrays[name].length / maps.heads.length / length;
    const start = (maps.heads.indexOf(head) * length + token) * features;
    return [...arrays[name].subarray(start, start + features)];
  }

  const asking = vector("queries", maps.queries, query);
  const [given, biases] = ["scores", "bias"].map((name) => (arrays[name] ? vector(name, maps.queries, query) : null));
  const recorded = rowOf((await headMatrices(maps, layer, [head]))[0], query);
  const scored = recorded.map((weight, token) => {
    const key = vector("keys", maps.keys, token);
    const score = given?.[token] ?? key.reduce((sum, part, index) => sum + part * asking[index], 0);
    const [scaled, bias] = [score * formula.scale, biases?.[token] ?? 0];
    return { token, key, score, scaled, bias, masked: Number.isNaN(weight), value: vector("values", maps.keys, token) };
  });

  const open = scored.filter((row) => !row.masked).map((row) => row.scaled + row.bias);
  const peak = Math.max(...open);
  const total = open.reduce((sum, score) => sum + Math.exp(score - peak), 0);
  const isOff = isAblated(maps, layer, head);
  const rows = scored.map((row) => {
    const softmax = row.masked ? 0 : Math.exp(row.scaled + row.bias - peak) / total;
    const weight = formula.weighting === "soft" && !isOff ? softmax : recorded[row.token] || 0;
    return { ...row, softmax, weight, weighted: row.value.map((part) => part * weight) };
  });
  return { query: asking, rows, output: sumOf(rows.map((row) => row.weighted)), isOff };
}

/** @param {number[][]} vectors */
export function sumOf(vectors) {
  return vectors[0].map((_, index) => vectors.reduce((sum, vector) => sum + vector[index], 0));
}
