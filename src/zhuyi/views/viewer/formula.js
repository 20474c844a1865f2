// Recompute one query's attention, step by step, from the recorded queries, keys and values.

import { decodeArray, headMatrices, isAblated, rowOf, tokenCount, trace } from "./data.js";

/** @type {WeakMap<Arithmetic, Record<string, Float32Array>>} */
const decodedArithmetic = new WeakMap();

/** Decode a layer's queries, keys and values, once. @param {Arithmetic} arithmetic */
async function arithmeticArrays(arithmetic) {
  const arrays = decodedArithmetic.get(arithmetic) ?? {};
  for (const [name, encoded] of Object.entries(arithmetic.arrays)) {
    arrays[name] ??= await decodeArray(encoded, trace.precision.vectors);
  }
  decodedArithmetic.set(arithmetic, arrays);
  return arrays;
}

/**
 * Return the query's vector, a row of intermediate results for each key, and the head's output.
 * @param {Maps} maps @param {number} layer @param {number} head @param {number} queryIndex
 */
export async function computeAttention(maps, layer, head, queryIndex) {
  const arithmetic = maps.arithmetic[layer];
  const arrays = await arithmeticArrays(arithmetic);

  /**
   * Return one token's vector from an array `[heads, length, features]`.
   * @param {string} name @param {string} axis @param {number} token
   */
  function vector(name, axis, token) {
    const length = tokenCount(axis);
    const features = arrays[name].length / maps.heads.length / length;
    const start = (maps.heads.indexOf(head) * length + token) * features;
    return [...arrays[name].subarray(start, start + features)];
  }

  const query = vector("queries", maps.queries, queryIndex);
  // Scores are recorded only where the score function is not a dot product.
  const recordedScores = arrays.scores ? vector("scores", maps.queries, queryIndex) : null;
  const biases = arrays.bias ? vector("bias", maps.queries, queryIndex) : null;
  const [matrix] = await headMatrices(maps, layer, [head]);
  const recordedWeights = rowOf(matrix, queryIndex);
  const scoredKeys = recordedWeights.map((weight, token) => {
    const key = vector("keys", maps.keys, token);
    const score = recordedScores?.[token] ?? dotProduct(key, query);
    return {
      token,
      key,
      value: vector("values", maps.keys, token),
      score,
      scaled: score * arithmetic.scale,
      bias: biases?.[token] ?? 0,
      masked: Number.isNaN(weight),
    };
  });

  const logits = scoredKeys.filter((row) => !row.masked).map((row) => row.scaled + row.bias);
  const maxLogit = Math.max(...logits);
  const normalizer = logits.reduce((sum, logit) => sum + Math.exp(logit - maxLogit), 0);
  const ablated = isAblated(maps, layer, head);
  const usesSoftmax = arithmetic.weighting === "soft" && !ablated;
  const rows = scoredKeys.map((row) => {
    const softmax = row.masked ? 0 : Math.exp(row.scaled + row.bias - maxLogit) / normalizer;
    const weight = usesSoftmax ? softmax : recordedWeights[row.token] || 0;
    return { ...row, softmax, weight, weighted: row.value.map((component) => component * weight) };
  });
  return { query, rows, output: sumVectors(rows.map((row) => row.weighted)), ablated };
}

/** @param {number[]} a @param {number[]} b */
function dotProduct(a, b) {
  return a.reduce((sum, component, index) => sum + component * b[index], 0);
}

/** @param {number[][]} vectors */
export function sumVectors(vectors) {
  return vectors[0].map((_, index) => vectors.reduce((sum, vector) => sum + vector[index], 0));
}
