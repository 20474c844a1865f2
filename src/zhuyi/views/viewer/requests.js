// The playground's calls to the server.

export class ServerError extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * The address is relative, so that a proxy may serve it all under a path of its own.
 * @param {string} route @param {string} key @param {object} [body] @param {AbortSignal} [signal]
 */
export async function call(route, key, body, signal) {
  const response = await fetch(`api/${route}`, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${encodable(key)}` }) },
    body: body && JSON.stringify(body),
    signal,
  });
  if (!response.ok) throw new ServerError((await response.json()).error, response.status);
  return response;
}

/** A header cannot hold other characters, and no key has them. @param {string} key */
function encodable(key) {
  return key.trim().replace(/[^!-~]/g, "?");
}

/** @param {Response} response */
export async function* readEvents(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop() ?? "";
    for (const event of events.map((it) => JSON.parse(it.slice("data: ".length)))) {
      if (event.error) throw new ServerError(event.error, 400);
      yield event;
    }
  }
}

/** As a data: URL. @param {File} file @returns {Promise<string>} */
export function fileContent(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new ServerError(String(reader.error?.message), 400));
    reader.readAsDataURL(file);
  });
}
