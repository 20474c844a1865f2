// Colour maps that vary in lightness, and the Okabe-Ito palette for heads. Both suit colour-blind readers.

import { context2d, html } from "./dom.js";

const SEQUENTIAL = {
  light: [
    [247, 251, 255],
    [158, 202, 225],
    [49, 130, 189],
    [8, 48, 107],
  ],
  dark: [
    [24, 30, 42],
    [30, 84, 140],
    [72, 164, 222],
    [226, 244, 255],
  ],
};
const DIVERGING = {
  light: { negative: [200, 85, 0], zero: [244, 244, 244], positive: [0, 95, 165] },
  dark: { negative: [255, 160, 70], zero: [34, 39, 48], positive: [90, 180, 255] },
};
const HEAD_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8a8a"];
const HEAD_DASHES = ["none", "7 3", "2 3"];

/** @param {number[]} from @param {number[]} to @param {number} fraction */
function blend(from, to, fraction) {
  return from.map((channel, index) => Math.round(channel + (to[index] - channel) * fraction));
}

/** Return the RGB colour of a weight. @param {number} fraction From 0 to 1. @param {boolean} dark */
export function heatColour(fraction, dark) {
  const ramp = SEQUENTIAL[dark ? "dark" : "light"];
  const position = Math.min(1, fraction) * (ramp.length - 1);
  const index = Math.min(ramp.length - 2, Math.floor(position));
  return blend(ramp[index], ramp[index + 1], position - index);
}

/**
 * Return orange for a negative value and blue for a positive one.
 * @param {number} fraction From -1 to 1. @param {boolean} dark
 */
export function divergingColour(fraction, dark) {
  const { negative, zero, positive } = DIVERGING[dark ? "dark" : "light"];
  return blend(zero, fraction < 0 ? negative : positive, Math.min(1, Math.abs(fraction)));
}

/** @param {number[]} colour */
export function cssColour(colour) {
  return `rgb(${colour.join(",")})`;
}

/** Return a head's SVG stroke attributes. After seven heads the colours repeat, with dashes. @param {number} head */
export function headStroke(head) {
  return {
    stroke: HEAD_COLOURS[head % HEAD_COLOURS.length],
    "stroke-dasharray": HEAD_DASHES[Math.floor(head / HEAD_COLOURS.length) % HEAD_DASHES.length],
  };
}

/**
 * Paint a matrix on a canvas, with masked cells transparent. One larger than `maxSize` a side is max-pooled.
 * @param {Matrix} matrix @param {number} scaleMax The weight at which the colour map ends. @param {boolean} dark
 */
export function paintMatrix(matrix, scaleMax, dark, maxSize = Number.POSITIVE_INFINITY) {
  const width = Math.min(maxSize, matrix.columns);
  const height = Math.min(maxSize, matrix.rows);
  const pooled = new Float32Array(width * height).fill(-1);
  const pixelOfColumn = Int32Array.from({ length: matrix.columns }, (_, column) => (column * width) / matrix.columns);
  for (let row = 0; row < matrix.rows; row++) {
    const start = Math.floor((row * height) / matrix.rows) * width;
    for (let column = 0; column < matrix.columns; column++) {
      const weight = matrix.values[row * matrix.columns + column];
      const pixel = start + pixelOfColumn[column];
      if (weight > pooled[pixel]) pooled[pixel] = weight;
    }
  }
  const shades = Array.from({ length: 256 }, (_, level) => [...heatColour(level / 255, dark), 255]);
  const image = new ImageData(width, height);
  pooled.forEach((weight, cell) => {
    if (weight < 0) return;
    const level = Math.min(255, Math.round((255 * weight) / (scaleMax || 1)));
    image.data.set(shades[level], 4 * cell);
  });
  const canvas = html("canvas", { width, height });
  context2d(canvas).putImageData(image, 0, 0);
  return canvas;
}
