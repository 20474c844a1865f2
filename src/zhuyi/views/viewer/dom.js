// Making elements. Text only ever goes in as text nodes, so markup in a sentence stays text.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(string | Node)[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(string | Node)[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(string | Node)[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Element} element @param {Record<string, string | number>} attributes */
export function update(element, attributes) {
  filled(element, attributes, []);
}

/** @param {HTMLCanvasElement} canvas */
export function pen(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

const ruler = pen(html("canvas"));

/** @param {string} text @param {number} size */
export function textWidth(text, size) {
  ruler.font = `${size}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

/** @param {string} text */
export function brief(text) {
  const characters = [...text];
  return characters.length > 22 ? `${characters.slice(0, 21).join("")}…` : text;
}

/** @param {number} index @param {number} count */
export function within(index, count) {
  return Math.max(0, Math.min(count - 1, index));
}

/** A word within a sentence of ours, whichever way it runs. @param {Unit} unit */
export function quoted(unit) {
  return html("bdi", { class: "word" }, unit.label);
}

/** @param {Unit[]} units */
export function runsLeftward(units) {
  const letters = units.flatMap((unit) => (unit.special ? [] : (unit.label.match(/\p{L}/gu) ?? [])));
  return (
    letters.filter((letter) => /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/.test(letter)).length > letters.length / 2
  );
}
