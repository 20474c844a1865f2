// Saving what is on the screen as plain SVG shapes and text, which other programs can open; or as PNG.

import { html, pen, svg } from "./dom.js";

const SHAPE_STYLES = ["fill", "stroke", "stroke-width", "fill-opacity"];
const MARGIN = 16;
const LARGEST_CANVAS = 8000;

/** @param {HTMLElement} root */
export function snapshot(root) {
  const origin = root.getBoundingClientRect();
  const { backgroundColor, fontFamily } = getComputedStyle(document.body);
  const whole = svg("g", { transform: `translate(${MARGIN} ${MARGIN})`, "font-family": fontFamily });
  let right = 0;

  /** @param {DOMRect} box */
  function place(box) {
    right = Math.max(right, box.right - origin.left);
    return { x: box.left - origin.left, y: box.top - origin.top, width: box.width, height: box.height };
  }

  /** Each run of text on one line. @param {Text} node @param {CSSStyleDeclaration} style @param {Element} group */
  function copyText(node, style, group) {
    const range = new Range();
    range.selectNodeContents(node);
    const wraps = new Set([...range.getClientRects()].map((box) => box.top)).size > 1;
    for (const run of node.data.matchAll(wraps ? /\S/gu : /\S(.*\S)?/gsu)) {
      range.setStart(node, run.index);
      range.setEnd(node, run.index + run[0].length);
      const { x, y, width, height } = place(range.getBoundingClientRect());
      const font = { "font-size": style.fontSize, "font-weight": style.fontWeight, "font-style": style.fontStyle };
      const position = { x: x + width / 2, y: y + height / 2, "text-anchor": "middle", "dominant-baseline": "central" };
      group.append(svg("text", { ...position, ...font, fill: style.color }, joinedForm(run[0], node)));
    }
  }

  /** @param {Element} element @param {Element} parent */
  function copy(element, parent) {
    if (element.classList.contains("tip")) return;
    const style = getComputedStyle(element);
    const group = style.opacity === "1" ? parent : parent.appendChild(svg("g", { opacity: style.opacity }));
    for (const box of element.getClientRects()) {
      const shape = { rx: Number.parseFloat(style.borderRadius) || undefined };
      if (style.backgroundColor !== "rgba(0, 0, 0, 0)") {
        group.append(svg("rect", { ...place(box), ...shape, fill: style.backgroundColor }));
      }
      if (style.outlineStyle !== "none") {
        const outline = { fill: "none", stroke: style.outlineColor, "stroke-width": style.outlineWidth };
        group.append(svg("rect", { ...place(box), ...shape, ...outline }));
      }
      for (const side of ["top", "bottom"].filter(
        (side) => style.getPropertyValue(`border-${side}-style`) !== "none",
      )) {
        const { x, y, width, height } = place(box);
        const fill = style.getPropertyValue(`border-${side}-color`);
        group.append(svg("rect", { x, y: side === "top" ? y : y + height - 1, width, height: 1, fill }));
      }
    }
    if (element instanceof HTMLCanvasElement) {
      const pixels = { href: element.toDataURL(), preserveAspectRatio: "none", "image-rendering": "pixelated" };
      group.append(svg("image", { ...place(element.getBoundingClientRect()), ...pixels }));
    } else if (element instanceof SVGSVGElement) {
      const { x, y } = place(element.getBoundingClientRect());
      group.append(svg("g", { transform: `translate(${x} ${y})` }, ...withStyles(element).childNodes));
    } else {
      for (const child of element.childNodes) {
        if (child instanceof Text) copyText(child, style, group);
        else if (child instanceof Element) copy(child, group);
      }
    }
  }

  copy(root, whole);
  const size = { width: Math.ceil(right) + 2 * MARGIN, height: Math.ceil(origin.height) + 2 * MARGIN };
  return svg(
    "svg",
    { ...size, viewBox: `0 0 ${size.width} ${size.height}` },
    svg("rect", { ...size, fill: backgroundColor }),
    whole,
  );
}

/** Arabic letters join across the parts of a word, which a joiner keeps when the parts are drawn apart. @param {string} text @param {Text} node */
function joinedForm(text, node) {
  const [before, after] = [node.parentElement?.previousSibling, node.parentElement?.nextSibling].map((gap, side) => {
    const neighbour = side ? gap?.nextSibling : gap?.previousSibling;
    return gap?.textContent === "" ? (neighbour?.lastChild?.textContent ?? "") : "";
  });
  /** @param {string} first @param {string} second */
  const joiner = (first, second) => (/[ئبت-خس-غف-هىي]$/.test(first) && /^[آ-ي]/.test(second) ? "\u200d" : "");
  return joiner(before, text) + text + joiner(text, after);
}

/** A copy that needs no style sheet. @param {SVGSVGElement} picture */
function withStyles(picture) {
  const clone = /** @type {SVGSVGElement} */ (picture.cloneNode(true));
  const copies = clone.querySelectorAll("text, [class], .label rect");
  picture.querySelectorAll("text, [class], .label rect").forEach((original, index) => {
    const style = getComputedStyle(original);
    for (const name of SHAPE_STYLES) copies[index].setAttribute(name, style.getPropertyValue(name));
  });
  for (const passing of clone.querySelectorAll(".cursor")) passing.remove();
  return clone;
}

/** @param {HTMLElement} root @param {"svg" | "png"} format @param {string} name */
export async function download(root, format, name) {
  // XML forbids most control characters, even escaped.
  const markup = new XMLSerializer().serializeToString(snapshot(root)).replace(/[^\t\n\r -\ufffd]/g, "\ufffd");
  /** @type {Blob | null} */
  let content = new Blob([markup], { type: "image/svg+xml" });
  if (format === "png") {
    const image = html("img", { src: `data:image/svg+xml,${encodeURIComponent(markup)}` });
    await image.decode();
    const scale = Math.min(2, LARGEST_CANVAS / Math.max(image.width, image.height));
    const canvas = html("canvas", { width: Math.round(scale * image.width), height: Math.round(scale * image.height) });
    pen(canvas).drawImage(image, 0, 0, canvas.width, canvas.height);
    content = await new Promise((resolve) => canvas.toBlob(resolve));
  }
  if (content) html("a", { href: URL.createObjectURL(content), download: `${name}.${format}` }).click();
}
