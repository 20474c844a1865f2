// Scales that differ in lightness, and Okabe and Ito's hues: both read with any colour vision.

import { html, pen } from "./dom.js";

const RAMPS = {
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
const HUES = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8a8a"];
const DASHES = ["none", "7 3", "2 3"];

/** @param {number[]} from @param {number[]} to @param {number} share */
function blend(from, to, share) {
  return from.map((part, index) => Math.round(part + (to[index] - part) * share));
}

/** @param {number} share From 0 to 1. @param {boolean} dark */
export function heat(share, dark) {
  const ramp = RAMPS[dark ? "dark" : "light"];
  const place = Math.min(1, share) * (ramp.length - 1);
  const index = Math.min(ramp.length - 2, Math.floor(place));
  return blend(ramp[index], ramp[index + 1], place - index);
}

/** Orange below zero, and blue above. @param {number} share From -1 to 1. @param {boolean} dark */
export function signed(share, dark) {
  const ends = dark
    ? [
        [255, 160, 70],
        [90, 180, 255],
      ]
    : [
        [200, 85, 0],
        [0, 95, 165],
      ];
  return blend(dark ? [34, 39, 48] : [244, 244, 244], ends[share < 0 ? 0 : 1], Math.min(1, Math.abs(share)));
}

/** @param {number[]} colour */
export function css(colour) {
  return `rgb(${colour.join(",")})`;
}

/** Past seven heads the hues come round again, with dashes. @param {number} head */
export function headStroke(head) {
  return {
    stroke: HUES[head % HUES.length],
    "stroke-dasharray": DASHES[Math.floor(head / HUES.length) % DASHES.length],
  };
}

/**
 * A pixel for each cell, and none where it is masked. Shrunk to `most` pixels a side, a pixel shows its largest cell.
 * @param {Matrix} matrix @param {number} top The weight of the strongest colour. @param {boolean} dark
 */
export function paint(matrix, top, dark, most = Number.POSITIVE_INFINITY) {
  const [width, height] = [Math.min(most, matrix.columns), Math.min(most, matrix.rows)];
  const pooled = new Float32Array(width * height).fill(-1);
  const across = Int32Array.from({ length: matrix.columns }, (_, column) => (column * width) / matrix.columns);
  for (let row = 0; row < matrix.rows; row++) {
    const start = Math.floor((row * height) / matrix.rows) * width;
    for (let column = 0; column < matrix.columns; column++) {
      const weight = matrix.values[row * matrix.columns + column];
      if (weight > pooled[start + across[column]]) pooled[start + across[column]] = weight;
    }
  }
  const shades = Array.from({ length: 256 }, (_, level) => [...heat(level / 255, dark), 255]);
  const image = new ImageData(width, height);
  pooled.forEach((weight, cell) => {
    if (weight >= 0) image.data.set(shades[Math.min(255, Math.round((255 * weight) / (top || 1)))], 4 * cell);
  });
  const canvas = html("canvas", { width, height });
  pen(canvas).putImageData(image, 0, 0);
  return canvas;
}
