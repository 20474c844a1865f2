// The playground's HTTP client.

export class ServerError extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * GET an API route, or POST a JSON `body` to it. The URL is relative, so that a proxy may add a path prefix.
 * @param {string} route @param {string} key @param {object} [body] @param {AbortSignal} [signal]
 */
export async function callApi(route, key, body, signal) {
  const response = await fetch(`api/${route}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${headerSafe(key)}` }) },
    body: body && JSON.stringify(body),
    signal,
  });
  if (!response.ok) throw new ServerError((await response.json()).error, response.status);
  return response;
}

/** Replace the characters that an HTTP header cannot hold. No valid key has them. @param {string} key */
function headerSafe(key) {
  return key.trim().replace(/[^!-~]/g, "?");
}

/** Yield the JSON of each server-sent event. @param {Response} response */
export async function* readEvents(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (unfinished + read.value).split("\n\n");
    unfinished = events.pop() ?? "";
    for (const event of events.map((text) => JSON.parse(text.slice("data: ".length)))) {
      if (event.error) throw new ServerError(event.error, 400);
      yield event;
    }
  }
}

/** Read a file as a data URL. @param {File} file @returns {Promise<string>} */
export function readAsDataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new ServerError(String(reader.error?.message), 400));
    reader.readAsDataURL(file);
  });
}
