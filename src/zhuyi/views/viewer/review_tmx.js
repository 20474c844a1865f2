// Writing pairs as a TMX 1.4 translation memory.

// A parser would turn a carriage return into a line feed.
/** @type {Record<string, string>} */
const XML_ESCAPES = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\r": "&#13;" };
const FORBIDDEN_IN_XML = /[^\t\n\r\u0020-\ufffd\u{10000}-\u{10ffff}]/gu;

/** @param {string} text */
function escapeXml(text) {
  return text.replace(/[&<>"\r]/g, (character) => XML_ESCAPES[character]);
}

/**
 * Write one side of a pair. A control character becomes an inline code, which `data/formats/tmx.py` turns back.
 * @param {string} language @param {string} text
 */
function tmxVariant(language, text) {
  const content = escapeXml(text).replace(
    FORBIDDEN_IN_XML,
    (character) => `<ph type="x-character">${character.charCodeAt(0).toString(16).padStart(4, "0")}</ph>`,
  );
  return `      <tuv xml:lang="${escapeXml(language)}"><seg>${content}</seg></tuv>`;
}

/** @param {[string, string][]} pairs @param {ReviewData} review */
export function tmxDocument(pairs, review) {
  const [source, target] = review.languages;
  const header = {
    creationtool: "zhuyi",
    creationtoolversion: review.version,
    segtype: "block",
    "o-tmf": "zhuyi",
    adminlang: "en",
    srclang: source,
    datatype: "plaintext",
  };
  const attributes = Object.entries(header).map(([name, value]) => `${name}="${escapeXml(value)}"`);
  return [
    '<?xml version="1.0" encoding="UTF-8"?>',
    '<tmx version="1.4">',
    `  <header ${attributes.join(" ")}/>`,
    "  <body>",
    ...pairs.flatMap((pair) => ["    <tu>", tmxVariant(source, pair[0]), tmxVariant(target, pair[1]), "    </tu>"]),
    "  </body>",
    "</tmx>\n",
  ].join("\n");
}
