// A reviewer's corrections and approvals, kept in the browser's local storage.

/** @typedef {{text?: string, approved?: boolean}} Edit */

/** Each segment has its own key, so a keystroke writes little, and two tabs of one review lose nothing of each other. */
export class ReviewEdits {
  /** Whether some edit could not be stored, because storage is full or switched off. */
  isVolatile = false;
  /** @type {Map<string, Edit>} By the segment's id. */
  #edits = new Map();
  #prefix;

  /** @param {string} reviewId It sets reviews apart: all local files may share one storage. */
  constructor(reviewId) {
    this.#prefix = `zhuyi-review:${reviewId}:`;
    try {
      for (const name of Object.keys(localStorage)) this.load(name);
    } catch {
      this.isVolatile = true;
    }
  }

  /**
   * Read one key of the storage. Return the id of its segment, or null if it is not of this review.
   * @param {string | null} name
   */
  load(name) {
    if (!name?.startsWith(this.#prefix)) return null;
    const id = name.slice(this.#prefix.length);
    this.#edits.set(id, JSON.parse(localStorage.getItem(name) ?? "{}"));
    return id;
  }

  /** Return a segment's translation as it now stands. @param {ReviewSegment} segment */
  text(segment) {
    return this.#edits.get(segment.id)?.text ?? segment.text;
  }

  /** @param {ReviewSegment} segment */
  isCorrected(segment) {
    return this.text(segment) !== segment.text;
  }

  /** @param {ReviewSegment} segment */
  isApproved(segment) {
    return this.#edits.get(segment.id)?.approved === true;
  }

  /** @param {ReviewSegment} segment */
  isReviewed(segment) {
    return this.isApproved(segment) || this.isCorrected(segment);
  }

  /** @param {ReviewSegment} segment @param {string} text @param {boolean} approved */
  set(segment, text, approved) {
    /** @type {Edit} */
    const edit = {};
    if (text !== segment.text) edit.text = text;
    if (approved) edit.approved = true;
    this.#edits.set(segment.id, edit);
    const name = this.#prefix + segment.id;
    try {
      if (this.isReviewed(segment)) localStorage.setItem(name, JSON.stringify(edit));
      else localStorage.removeItem(name);
    } catch {
      this.isVolatile = true;
    }
  }
}
