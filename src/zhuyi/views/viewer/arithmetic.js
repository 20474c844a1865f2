// The formula, seen working: a row for each key, a column for each step.

import { css, heat, signed } from "./colours.js";
import { highest, strongest, trace, unitAt } from "./data.js";
import { brief, html, pen, quoted, within } from "./dom.js";
import { sumOf, workOut } from "./formula.js";
import { paragraph } from "./reading.js";

const MOST_KEYS = 40;
/** @type {Record<string, string>} */
const SCORES = { scaled_dot: "q·k", dot: "q·k", additive: "v·tanh(Wq + Uk)", bilinear: "q·Wk" };

/** A row for each token, so the bytes of a character are numbered. @param {Unit[]} units */
function singleTokens(units) {
  return units.flatMap((unit) => {
    const count = unit.end - unit.first;
    return Array.from({ length: count }, (_, byte) => ({
      ...unit,
      label: count > 1 ? `${unit.label}(${byte + 1}/${count})` : unit.label,
      gap: byte ? " " : unit.gap,
      first: unit.first + byte,
      end: unit.first + byte + 1,
    }));
  });
}

/** @param {number} number */
function signedNumber(number) {
  return number.toFixed(2).replace("-", "−");
}

/** @param {Scene} scene @param {number[]} vector @param {number} top @param {string} name */
function strip({ state, say, width }, vector, top, name) {
  const canvas = html("canvas", { class: "strip", width: vector.length, height: 1 });
  const context = pen(canvas);
  vector.forEach((part, index) => {
    context.fillStyle = css(signed(part / (top || 1), state.dark));
    context.fillRect(index, 0, 1, 1);
  });
  canvas.style.width = `${Math.max(90, Math.min(192, 16 * vector.length, (width - 480) / 3))}px`;
  canvas.addEventListener("pointermove", (event) => {
    const index = within(Math.floor((event.offsetX / canvas.clientWidth) * vector.length), vector.length);
    say(`${name}[${index}] = ${vector[index].toPrecision(trace.precision.vectors === "float32" ? 4 : 3)}`);
  });
  return canvas;
}

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawArithmetic(scene) {
  const { state, maps, words } = scene;
  const formula = maps.arithmetic[state.layer];
  if (!formula) return { node: html("p", {}, words.noArithmetic(state.layer)), move() {} };
  const [queries, keys] = [singleTokens(scene.rows), singleTokens(scene.columns)];
  const chosen = unitAt(queries, state.query);
  const { query, rows, output, isOff } = await workOut(maps, state.layer, state.heads[0], chosen);

  const kept = new Set(
    rows.length > MOST_KEYS
      ? strongest(
          rows.map((row) => row.softmax),
          MOST_KEYS,
        )
      : rows.keys(),
  );
  const [keyTop, valueTop] = [rows.map((row) => row.key), rows.map((row) => row.value)].map(
    (vectors) => 0.7 * highest(vectors.flat().map(Math.abs)),
  );
  const score = SCORES[formula.score] ?? "score(q, k)";
  const scaling = formula.score === "scaled_dot" && formula.scale === query.length ** -0.5 ? `÷ √${query.length}` : "";
  const scaled = scaling || `× ${Number(formula.scale.toPrecision(3))}`;
  const isHard = formula.weighting !== "soft" || isOff;
  const hasBias = "bias" in formula.arrays;

  /** @param {number} weight */
  const bar = (weight) => {
    const style = `width:${(48 * weight).toFixed(1)}px;background:${css(heat(0.7, state.dark))}`;
    return html("span", { class: "bar" }, html("span", {}, weight.toFixed(3)), html("i", { style }));
  };
  /** @typedef {(typeof rows)[0]} Row */
  /** @type {[name: string, title: string, sign: string, cell: (row: Row) => string | Node, shown?: boolean][]} */
  const steps = [
    ["token", "", "", (row) => html("bdi", {}, brief(keys[row.token].label))],
    ["key", words.key, "k", (row) => strip(scene, row.key, keyTop, "k")],
    ["score", words.score, score, (row) => signedNumber(row.score)],
    ["scaled", words.scaled, scaled, (row) => signedNumber(row.scaled)],
    ["bias", words.bias, "+ b", (row) => signedNumber(row.bias), hasBias],
    ["mask", words.mask, "+ m", (row) => (row.masked ? "−∞" : "0")],
    ["softmax", words.softmax, isHard ? "" : "w", (row) => bar(row.softmax)],
    ["hard", isOff ? words.off : words.hard, "w", (row) => bar(row.weight), isHard],
    ["value", words.value, "v", (row) => strip(scene, row.value, valueTop, "v")],
    ["weighted", words.weighted, "w × v", (row) => strip(scene, row.weighted, valueTop, "w × v")],
  ];
  const columns = steps.filter(([, , , , shown]) => shown ?? true);
  /** @param {string} kind @param {Record<string, string | Node>} cells */
  const line = (kind, cells) =>
    html("tr", { class: kind }, ...columns.map(([name]) => html("td", { class: name }, cells[name] ?? "")));
  /** @param {Row[]} some */
  const totals = (some) => ({
    softmax: bar(some.reduce((sum, row) => sum + row.softmax, 0)),
    weighted: strip(scene, sumOf(some.map((row) => row.weighted)), valueTop, "Σ w × v"),
  });

  const others = rows.filter((row) => !kept.has(row.token));
  const table = html(
    "table",
    {},
    html("tr", {}, ...columns.map(([name, title, sign]) => html("th", { class: name }, title, html("em", {}, sign)))),
    ...rows
      .filter((row) => kept.has(row.token))
      .map((row) =>
        line(
          row.masked ? "key hidden" : "key",
          Object.fromEntries(columns.map(([name, , , cell]) => [name, cell(row)])),
        ),
      ),
    ...(others.length ? [line("others", { token: words.otherKeys(others.length), ...totals(others) })] : []),
    line("total", { ...totals(rows), value: words.output }),
  );

  const text = paragraph(queries, (index) => scene.change({ query: index }), "click");
  text.spans[chosen].classList.add("chosen");
  const asking = strip(scene, query, 0.7 * highest(query.map(Math.abs)), "q");
  const rule = `w = softmax(${score} ${scaled}${hasBias ? " + b" : ""} + m)`;
  scene.say(`Σ w × v = [${output.slice(0, 6).map(signedNumber).join(", ")}${output.length > 6 ? ", …" : ""}]`);
  return {
    node: html(
      "div",
      { class: "arithmetic" },
      text.node,
      html(
        "p",
        { class: "query" },
        html("span", {}, words.query, " ", html("em", {}, "q")),
        quoted(queries[chosen]),
        asking,
        html("em", {}, rule),
      ),
      table,
    ),
    move: (across) =>
      scene.change({ query: within(chosen + (text.node.dir === "rtl" ? -across : across), queries.length) }),
  };
}
