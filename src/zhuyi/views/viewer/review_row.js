// One segment of a review: its source, its editable translation, and all that helps to judge it.

import { html } from "./dom.js";
import { placeholderPattern, translationWarnings } from "./review_checks.js";
import { REVIEW_STRINGS } from "./review_words.js";

// A textarea turns a carriage return into a line feed, so it shows this symbol instead.
const CARRIAGE_RETURN_SYMBOL = "␍";

export class ReviewRow {
  #edits;
  #strings;
  #hasCarriageReturns;
  #warnings = html("div", { class: "warnings", role: "alert" });
  #approveButton;
  #restoreButton;

  /**
   * @param {ReviewSegment} segment
   * @param {import("./review_edits.js").ReviewEdits} edits
   * @param {{language: Language, languages: [string, string], onEdit: () => void}} context
   */
  constructor(segment, edits, { language, languages, onEdit }) {
    const strings = REVIEW_STRINGS[language];
    this.segment = segment;
    this.#edits = edits;
    this.#strings = strings;
    this.#hasCarriageReturns = (segment.source + segment.text).includes("\r");

    /** @param {string} text @param {boolean} approved */
    const edit = (text, approved) => {
      edits.set(segment, text, approved);
      this.update();
      onEdit();
    };
    this.editor = html("textarea", {
      rows: 1,
      dir: "auto",
      lang: languages[1],
      autocomplete: "off",
      "aria-label": strings.translation,
      input: () => edit(this.#editorText(), false),
    });
    this.approve = () => edit(edits.text(segment), true);
    const toggleApproval = () => edit(edits.text(segment), !edits.isApproved(segment));
    const restore = () => {
      edit(segment.text, false);
      this.editor.focus();
    };
    this.#approveButton = html("button", { type: "button", class: "approve", click: toggleApproval });
    this.#restoreButton = html("button", { type: "button", class: "restore", click: restore }, strings.restore);

    const source = html("p", { class: "source", dir: "auto", lang: languages[0] }, ...markPlaceholders(segment));
    const doubts = html("ul", { class: "doubts" }, ...segment.doubts[language].map((doubt) => html("li", {}, doubt)));
    this.element = html(
      "article",
      { class: segment.doubts[language].length ? "segment doubtful" : "segment" },
      confidenceCell(segment, strings),
      html("div", {}, source, placeLine(segment, strings), ...termList(segment, strings)),
      html("div", {}, this.editor, this.#warnings, doubts),
      html("div", { class: "actions" }, this.#approveButton, this.#restoreButton),
      ...nearestMatch(segment, strings, languages),
    );
    this.update();
  }

  /** Show the segment's edit as it now stands. */
  update() {
    const text = this.#edits.text(this.segment);
    const isApproved = this.#edits.isApproved(this.segment);
    const isCorrected = this.#edits.isCorrected(this.segment);
    // Setting the value would end an IME's composition, and clear the undo history.
    if (this.#editorText() !== text) this.editor.value = text.replaceAll("\r", CARRIAGE_RETURN_SYMBOL);
    this.element.classList.toggle("approved", isApproved);
    this.element.classList.toggle("corrected", isCorrected);
    this.#approveButton.textContent = isApproved ? this.#strings.approved : this.#strings.approve;
    this.#approveButton.setAttribute("aria-pressed", String(isApproved));
    this.#restoreButton.hidden = !isCorrected;
    const warnings = translationWarnings(this.segment, text, this.#strings).join("\n");
    if (this.#warnings.textContent !== warnings) this.#warnings.textContent = warnings;
    this.fitEditor();
  }

  /** Make the editor as tall as its text, in the browsers whose CSS cannot. */
  fitEditor() {
    if (CSS.supports("field-sizing", "content") || !this.editor.isConnected) return;
    this.editor.style.height = "auto";
    this.editor.style.height = `${this.editor.scrollHeight + this.editor.offsetHeight - this.editor.clientHeight}px`;
  }

  #editorText() {
    const { value } = this.editor;
    return this.#hasCarriageReturns ? value.replaceAll(CARRIAGE_RETURN_SYMBOL, "\r") : value;
  }
}

/** @param {ReviewSegment} segment @param {import("./review_words.js").ReviewStrings} strings */
function confidenceCell(segment, strings) {
  const cell = html("div", { class: "confidence", title: strings.confidence });
  if (segment.confidence !== null) cell.append(html("b", {}, `${Math.round(100 * segment.confidence)}%`));
  cell.append(strings.origins[segment.origin]);
  return cell;
}

/** Split a segment's source into text and marked placeholders. @param {ReviewSegment} segment */
function markPlaceholders(segment) {
  if (!segment.placeholders.length) return [segment.source];
  const parts = segment.source.split(new RegExp(`(${placeholderPattern(segment.placeholders)})`));
  return parts.map((part, index) => (index % 2 ? html("code", {}, part) : part));
}

/** Say where in its file a segment is. @param {ReviewSegment} segment @param {import("./review_words.js").ReviewStrings} strings */
function placeLine(segment, strings) {
  const parts = [];
  if (segment.line !== null) parts.push(strings.line(segment.line));
  if (segment.key) parts.push(segment.key);
  if (segment.units.length > 1) parts.push(strings.occurs(segment.units.length));
  return html("p", { class: "place" }, parts.join(" · "));
}

/** @param {ReviewSegment} segment @param {import("./review_words.js").ReviewStrings} strings */
function termList(segment, strings) {
  if (!segment.terms.length) return [];
  const terms = segment.terms.map((term) => {
    const item = html("span", { class: "term" }, html("bdi", {}, term.source), " → ");
    item.append(html("bdi", {}, term.target || term.source));
    if (!term.used) item.append(" ", html("em", {}, strings.unused));
    return item;
  });
  return [html("p", { class: "terms" }, html("span", { class: "name" }, strings.terms), ...terms)];
}

/**
 * Show the memory's nearest entry. What only its source has is struck out, and what only the segment has is marked.
 * @param {ReviewSegment} segment @param {import("./review_words.js").ReviewStrings} strings @param {string[]} languages
 */
function nearestMatch({ match }, strings, languages) {
  if (!match) return [];
  const source = match.differences.flatMap(([change, text]) => {
    const words = text.trimStart();
    return change === "same" ? text : [text.slice(0, -words.length), html(change, {}, words)];
  });
  const label = html("span", { class: "name" }, strings.match(Math.floor(100 * match.similarity)));
  return [
    html("p", { class: "match match-source" }, label, html("bdi", { lang: languages[0] }, ...source)),
    html("p", { class: "match match-target", dir: "auto", lang: languages[1] }, match.target),
  ];
}
