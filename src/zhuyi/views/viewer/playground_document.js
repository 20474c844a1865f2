// A file in the playground: its translation by the server, its review, and its download with the corrections.

import { html, saveFile } from "./dom.js";
import { language, strings } from "./playground_words.js";
import { callApi, readAsDataUrl, ServerError } from "./requests.js";
import { ReviewList } from "./review_list.js";

/**
 * Have a file translated. Return the element in which to review it, and the server's warnings.
 * @param {File} file
 * @param {object} options The other parameters of the request.
 * @param {{apiKey: () => string, signal: AbortSignal, onError: (error: unknown) => void}} context
 */
export async function reviewDocument(file, options, { apiKey, signal, onError }) {
  const body = { ...options, name: file.name, input: await readAsDataUrl(file) };
  /** @returns {Promise<ServedDocument>} */
  const translate = async () => (await callApi("documents", apiKey(), body, signal)).json();
  let translation = await translate();

  const downloadButton = html("button", { id: "download", type: "button", click: download }, strings.download);
  const list = new ReviewList(translation.review, language, signal, [downloadButton]);

  /** A review may take longer than the server keeps a translation. The file is then translated again. */
  async function fetchCorrected() {
    const corrections = list.corrections();
    const request = () => callApi(`documents/${translation.id}/download`, apiKey(), { corrections }, signal);
    try {
      return await request();
    } catch (error) {
      if (!(error instanceof ServerError && error.status === 404)) throw error;
    }
    const again = await translate();
    if (fingerprint(again.review) !== fingerprint(translation.review)) throw new ServerError(strings.changed, 409);
    translation = again;
    return request();
  }

  async function download() {
    if (!list.confirmWarnings()) return;
    downloadButton.disabled = true;
    try {
      saveFile(translation.name, await (await fetchCorrected()).blob());
    } catch (error) {
      onError(error);
    }
    downloadButton.disabled = false;
  }

  const { name, languages } = translation.review;
  const heading = html("h2", {}, html("bdi", {}, name), html("small", {}, languages.join(" → ")));
  return { element: html("div", { id: "review" }, heading, list.element), warnings: translation.warnings };
}

/** Return a text that is equal for two reviews of the same translations. @param {ReviewData} review */
function fingerprint(review) {
  return [review.id, ...review.segments.map((segment) => segment.id).sort()].join();
}
