// The texts as running text: point at a word, and what it attends to lights up.

import { css, heat } from "./colours.js";
import { highest, meanMatrix, strongest, trace } from "./data.js";
import { html, runsLeftward } from "./dom.js";
import { wordPointer } from "./pointer.js";

/** @param {Unit[]} units @param {(index: number) => void} choose @param {string} event */
export function paragraph(units, choose, event = "pointerenter") {
  const spans = units.map((unit, index) =>
    html(
      "span",
      { class: unit.special ? "unit special" : "unit", dir: unit.special && "ltr", [event]: () => choose(index) },
      unit.label,
    ),
  );
  // A gap in the text is kept as it is. A special token stands apart.
  const gaps = units.map((unit, index) => unit.gap || (index && (unit.special || units[index - 1].special) ? " " : ""));
  const size = units.length > 120 ? "text long" : "text";
  const node = html(
    "p",
    { class: size, dir: runsLeftward(units) ? "rtl" : "ltr" },
    ...spans.flatMap((span, i) => [gaps[i], span]),
  );
  return { node, spans };
}

/**
 * Underlines what the model found, and writes its label after it. A label of the whole text goes before that.
 * @param {Scene} scene @param {{ node: HTMLElement, spans: HTMLElement[] }} text @param {Unit[]} units
 */
function markFindings({ words }, { node, spans }, units) {
  for (const { label, probability, first, end } of trace.findings) {
    const name = trace.task === "answer" ? words.answer : label;
    const tag = html("span", { class: "label", dir: "ltr" }, `${name} ${(100 * probability).toFixed(1)}%`);
    const inside = spans.filter((_, index) => units[index].first < end && units[index].end > first);
    if (!inside.length || inside[0].parentNode !== node) {
      node.prepend(tag, " ");
      continue;
    }
    const range = new Range();
    range.setStartBefore(inside[0]);
    range.setEndAfter(inside[inside.length - 1]);
    const found = html("span", { class: "finding" });
    range.surroundContents(found);
    found.after(tag);
  }
}

/** With no weights they are plain again. @param {HTMLElement[]} spans @param {number[]} weights @param {boolean} dark */
export function lightWords(spans, weights, dark) {
  const top = Math.max(highest(weights), Math.min(1, 4 / weights.length)); // So that even weights stay pale.
  spans.forEach((span, index) => {
    const share = index < weights.length ? weights[index] / top : 0;
    span.removeAttribute("style");
    span.classList.remove("chosen");
    span.firstElementChild?.remove();
    span.classList.toggle("hidden", Number.isNaN(share));
    if (share > 0.03) span.style.background = css(heat(share, dark));
    if (share > 0.2) span.style.color = share > 0.6 ? "var(--paper)" : "var(--ink)";
  });
  for (const index of strongest(weights, 4).filter((index) => weights[index] >= 0.05)) {
    spans[index].prepend(html("span", { class: "share", dir: "ltr" }, `${Math.round(100 * weights[index])}%`));
  }
}

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawReading(scene) {
  const { state, maps, rows, columns, words } = scene;
  const twoTexts = maps.queries !== maps.keys;
  const queries = paragraph(rows, (index) => pointer.point(true, index));
  const keys = twoTexts ? paragraph(columns, (index) => pointer.point(false, index)) : queries;

  if (maps.keys === "source") markFindings(scene, keys, columns);

  const pointer = wordPointer(scene, await meanMatrix(scene), twoTexts, (isQuery, index, weights) => {
    const [own, others] = isQuery ? [queries, keys] : [keys, queries];
    lightWords(own.spans, [], state.dark);
    lightWords(others.spans, weights, state.dark);
    own.spans[index].classList.add("chosen");
  });
  pointer.move(0, 0);

  const titles = (trace.task ?? "translate") === "translate" ? [words.source, words.target] : words.sides;
  const parts = twoTexts ? [html("h3", {}, titles[0]), keys.node, html("h3", {}, titles[1])] : [];
  const backwards = queries.node.dir === "rtl" ? -1 : 1;
  return {
    node: html("div", {}, ...parts, queries.node),
    move: (across, down) => pointer.move(backwards * across, down),
  };
}
