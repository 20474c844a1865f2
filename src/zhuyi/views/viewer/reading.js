// The reading view: the source and target as running text, shaded by the attention of the selected word.

import { cssColour, heatColour } from "./colours.js";
import { maxValue, meanMatrix, topIndices, trace } from "./data.js";
import { html, isRightToLeft } from "./dom.js";
import { tokenSelector } from "./pointer.js";

const LONG_TEXT_TOKENS = 120;
const MIN_PEAK_OVER_UNIFORM = 4;

/**
 * Return the weight at which a colour scale ends: the largest, but high enough that uniform weights stay pale.
 * @param {number[]} weights @param {number} count
 */
export function colourScaleMax(weights, count) {
  return Math.max(maxValue(weights), Math.min(1, MIN_PEAK_OVER_UNIFORM / count));
}

/**
 * Build a paragraph with a span for each token group. The `event` on a span calls `onSelect` with its index.
 * @param {TokenGroup[]} groups @param {(index: number) => void} onSelect @param {string} event
 */
export function paragraph(groups, onSelect, event = "pointerenter") {
  const spans = groups.map((group, index) =>
    html(
      "span",
      { class: group.special ? "unit special" : "unit", dir: group.special && "ltr", [event]: () => onSelect(index) },
      group.label,
    ),
  );
  const gaps = groups.map((group, index) => {
    if (group.gap) return group.gap;
    const bordersSpecialToken = index > 0 && (group.special || groups[index - 1].special);
    return bordersSpecialToken ? " " : "";
  });
  const className = groups.length > LONG_TEXT_TOKENS ? "text long" : "text";
  const node = html(
    "p",
    { class: className, dir: isRightToLeft(groups) ? "rtl" : "ltr" },
    ...spans.flatMap((span, i) => [gaps[i], span]),
  );
  return { node, spans };
}

/**
 * Underline each predicted span and put its label after it. The label of a whole text goes at the start.
 * @param {Scene} scene @param {{ node: HTMLElement, spans: HTMLElement[] }} text @param {TokenGroup[]} groups
 */
function markFindings({ strings }, { node, spans }, groups) {
  for (const { label, probability, first, end } of trace.findings) {
    const name = trace.task === "answer" ? strings.answer : label;
    const tag = html("span", { class: "label", dir: "ltr" }, `${name} ${(100 * probability).toFixed(1)}%`);
    const covered = spans.filter((_, index) => groups[index].first < end && groups[index].end > first);
    if (!covered.length || covered[0].parentNode !== node) {
      node.prepend(tag, " ");
      continue;
    }
    const range = new Range();
    range.setStartBefore(covered[0]);
    range.setEndAfter(covered[covered.length - 1]);
    const underline = html("span", { class: "finding" });
    range.surroundContents(underline);
    underline.after(tag);
  }
}

/**
 * Shade words by their weights, and show the largest as percentages. An empty `weights` clears the shading.
 * @param {HTMLElement[]} spans @param {number[]} weights @param {boolean} dark
 */
export function shadeWords(spans, weights, dark) {
  const scaleMax = colourScaleMax(weights, weights.length);
  spans.forEach((span, index) => {
    const strength = index < weights.length ? weights[index] / scaleMax : 0;
    span.removeAttribute("style");
    span.classList.remove("chosen");
    span.firstElementChild?.remove();
    span.classList.toggle("hidden", Number.isNaN(strength));
    if (strength > 0.03) span.style.background = cssColour(heatColour(strength, dark));
    if (strength > 0.2) span.style.color = strength > 0.6 ? "var(--paper)" : "var(--ink)";
  });
  for (const index of topIndices(weights, 4).filter((index) => weights[index] >= 0.05)) {
    spans[index].prepend(html("span", { class: "share", dir: "ltr" }, `${Math.round(100 * weights[index])}%`));
  }
}

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawReading(scene) {
  const { state, maps, rows, columns, strings } = scene;
  const isCrossAttention = maps.queries !== maps.keys;
  const queries = paragraph(rows, (index) => selector.select(true, index));
  const keys = isCrossAttention ? paragraph(columns, (index) => selector.select(false, index)) : queries;

  if (maps.keys === "source") markFindings(scene, keys, columns);

  const selector = tokenSelector(scene, await meanMatrix(scene), isCrossAttention, (isQuery, index, weights) => {
    const [selectedSide, otherSide] = isQuery ? [queries, keys] : [keys, queries];
    shadeWords(selectedSide.spans, [], state.dark);
    shadeWords(otherSide.spans, weights, state.dark);
    selectedSide.spans[index].classList.add("chosen");
  });
  selector.move(0, 0);

  const titles = (trace.task ?? "translate") === "translate" ? [strings.source, strings.target] : strings.sides;
  const parts = isCrossAttention ? [html("h3", {}, titles[0]), keys.node, html("h3", {}, titles[1])] : [];
  const direction = queries.node.dir === "rtl" ? -1 : 1;
  return {
    node: html("div", {}, ...parts, queries.node),
    move: (dx, dy) => selector.move(direction * dx, dy),
  };
}
