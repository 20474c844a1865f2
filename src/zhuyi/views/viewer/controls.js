// The rows of buttons above the picture.

import { isAblated, trace } from "./data.js";
import { html } from "./dom.js";

/**
 * @param {string} id It finds the button again after a redraw, to give it back the focus.
 * @param {string} label @param {boolean} pressed @param {(event: MouseEvent) => void} click
 */
function toggle(id, label, pressed, click, title = "", kind = "") {
  return html(
    "button",
    { id, "aria-pressed": String(pressed), click, title: title || undefined, class: kind || undefined },
    label,
  );
}

/** @param {string} name @param {HTMLElement[]} buttons */
function group(name, buttons, title = "") {
  const label = name ? [html("span", { class: "name" }, name)] : [];
  return html(
    "div",
    { class: "group", role: "group", "aria-label": name || undefined, title: title || undefined },
    ...label,
    ...buttons,
  );
}

/**
 * @template {keyof State} Key
 * @param {Scene} scene @param {Key} key @param {[State[Key], string][]} choices
 */
function oneOf({ state, change }, key, choices) {
  return choices.map(([value, label]) =>
    toggle(`${key}-${value}`, label, state[key] === value, () => change({ [key]: value })),
  );
}

/** @param {Scene} scene @param {(format: "svg" | "png") => void} save */
export function topBar(scene, save) {
  const { state, words, change } = scene;
  const views = /** @type {[ViewName, string][]} */ (Object.entries(words.views));
  const formats = /** @type {const} */ (["svg", "png"]);
  const tools = [
    ...formats.map((format) => {
      const title = `${words.save} ${format.toUpperCase()}`;
      return html(
        "button",
        { id: `save-${format}`, title, "aria-label": title, click: () => save(format) },
        `↓ ${format.toUpperCase()}`,
      );
    }),
    html(
      "button",
      { id: "language", click: () => change({ language: state.language === "en" ? "zh" : "en" }) },
      words.otherLanguage,
    ),
    html(
      "button",
      { id: "theme", title: words.theme, "aria-label": words.theme, click: () => change({ dark: !state.dark }) },
      "◐",
    ),
  ];
  return [html("nav", {}, ...oneOf(scene, "view", views)), group("", tools)];
}

/** @param {Scene} scene */
function layerButtons({ state, maps, words, change }) {
  const layers =
    state.view === "arithmetic"
      ? [...new Set([...Object.keys(maps.arithmetic).map(Number), state.layer])]
      : maps.layers;
  return layers.map((layer) => {
    const isBest = state.kind === "cross" && trace.alignment?.layer === layer;
    return toggle(
      `layer-${layer}`,
      `${layer}${isBest ? " ★" : ""}`,
      state.layer === layer,
      () => change({ layer }),
      isBest ? words.best : "",
    );
  });
}

/** @param {Scene} scene */
function headButtons({ state, maps, words, change }) {
  const single = state.view === "arithmetic";
  const shown = single ? state.heads.slice(0, 1) : state.heads;
  const isAll = !single && shown.length === maps.heads.length;
  const buttons = maps.heads.map((head) => {
    /** @param {MouseEvent} event */
    const choose = (event) => {
      const adding = !single && (event.shiftKey || event.ctrlKey || event.metaKey);
      const toggled = maps.heads.filter((other) => shown.includes(other) !== (other === head));
      change({ heads: adding && toggled.length ? toggled : [head] });
    };
    const isOff = isAblated(maps, state.layer, head);
    const title = isOff ? words.off : single ? "" : words.headHelp;
    return toggle(`head-${head}`, String(head), !isAll && shown.includes(head), choose, title, isOff ? "off" : "");
  });
  return single ? buttons : [toggle("head-all", words.all, isAll, () => change({ heads: maps.heads })), ...buttons];
}

/** @param {Scene} scene */
export function choices(scene) {
  const { state, maps, words, change } = scene;
  const kinds = /** @type {[Kind, string][]} */ (Object.entries(words.kinds)).filter(([kind]) => kind in trace.maps);
  /** @type {HTMLElement[]} */
  const groups = kinds.length > 1 ? [group(words.attention, oneOf(scene, "kind", kinds))] : [];
  if (state.view === "overview") {
    const sorts = Object.entries(words.sorts).filter(([sort]) => sort === "position" || sort in maps.habits);
    return [...groups, group(words.sort, oneOf(scene, "sort", sorts))];
  }
  groups.push(group(words.layer, layerButtons(scene)));
  groups.push(group(state.view === "arithmetic" ? words.head : words.heads, headButtons(scene)));
  if (maps.reading) {
    groups.push(
      group(
        words.step,
        oneOf(scene, "step", /** @type {[Step, string][]} */ (Object.entries(words.steps))),
        words.stepHelp,
      ),
    );
  }
  if (state.view !== "arithmetic")
    groups.push(toggle("words", words.wholeWords, state.words, () => change({ words: !state.words })));
  if (state.view === "heatmap" && Math.max(scene.rows.length, scene.columns.length) > 12) {
    groups.push(toggle("zoom", words.zoom, state.zoom, () => change({ zoom: !state.zoom })));
  }
  return groups;
}
