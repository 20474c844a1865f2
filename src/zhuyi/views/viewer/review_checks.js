// Checks on a reviewer's translation: placeholders, tags, and the space at its ends.

/** @typedef {import("./review_words.js").ReviewStrings} ReviewStrings */

const ARGUMENT_POSITION = /(?<=%[-+#0']*|\*)\d+\$/g;
const PRINTF_ARGUMENT = /%(?:(\d+)\$)?([-+#0'\d.]*[hlLjzt]*[A-Za-z@])(?<![mn])/g; // %m and %n take no argument.
// The commonest forms, to catch one that is mistyped or made up. Those of the source come with the segment.
const COMMON_PLACEHOLDER = String.raw`(?<!\d)%(?:\(\w+\))?l*[sdiuf]|\{\w+\}|</?[a-z]\w*/?>`;

/** Make a pattern that finds the given placeholders, the longest first. @param {string[]} placeholders */
export function placeholderPattern(placeholders) {
  const longestFirst = [...new Set(placeholders)].sort((a, b) => b.length - a.length);
  return longestFirst.map((placeholder) => placeholder.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
}

/** Turn `%2$s` into `%s`, since a translation may number its arguments. @param {string} text */
function withoutPositions(text) {
  return text.replace(ARGUMENT_POSITION, "");
}

/**
 * List a text's format arguments, each with the position that it has or takes: `%s %d` gives `%1$s` and `%2$d`.
 * @param {string} text @param {string[]} known The arguments to look for, without positions.
 */
function numberedArguments(text, known) {
  const matches = [...text.matchAll(PRINTF_ARGUMENT)].filter(([, , format]) => known.includes(`%${format}`));
  return matches.map(([, position, format], index) => `%${position ?? index + 1}$${format}`);
}

/** Remove one item from `items` for each of `others` that equals it. @param {string[]} items @param {string[]} others */
function subtract(items, others) {
  const rest = [...items];
  for (const other of others) {
    if (rest.includes(other)) rest.splice(rest.indexOf(other), 1);
  }
  return rest;
}

/** @param {string} text */
function unclosedBraces(text) {
  return text.split("{").length - text.split("}").length;
}

/** Return the white space before and after a text. @param {string} text */
function edgeSpace(text) {
  return [text.slice(0, text.length - text.trimStart().length), text.slice(text.trimEnd().length)].join("|");
}

/**
 * Say what is wrong with a translation of a segment.
 * @param {ReviewSegment} segment @param {string} text @param {ReviewStrings} strings
 */
export function translationWarnings(segment, text, strings) {
  if (!text.trim()) return [strings.empty];
  const required = segment.placeholders.map(withoutPositions);
  const pattern = new RegExp([placeholderPattern(required), COMMON_PLACEHOLDER].filter(Boolean).join("|"), "g");
  /** @param {string} within @returns {string[]} */
  const find = (within) => withoutPositions(within).match(pattern) ?? [];

  const found = find(text);
  const missing = subtract(required, found);
  const extra = subtract(found, find(segment.source));
  const warnings = [];
  if (missing.length) warnings.push(strings.missing(missing));
  if (extra.length) warnings.push(strings.extra(extra));
  if (!warnings.length) {
    const misplaced = subtract(numberedArguments(segment.source, required), numberedArguments(text, required));
    const isNumbered = withoutPositions(text) !== text;
    if (misplaced.length) warnings.push(isNumbered ? strings.missing(misplaced) : strings.reordered);
    if (unclosedBraces(text) !== unclosedBraces(segment.source)) warnings.push(strings.braces);
  }
  if (![edgeSpace(segment.source), edgeSpace(segment.text)].includes(edgeSpace(text))) warnings.push(strings.edges);
  return warnings;
}
