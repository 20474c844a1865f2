// The buttons above the figure: the top bar, and the toolbar that selects the kind, layer and heads.

import { isAblated, trace } from "./data.js";
import { html } from "./dom.js";

const MAX_TOKENS_WITHOUT_ZOOM = 12;

/**
 * Build a button that is either pressed or not.
 * @param {string} id It is used to restore the focus after a redraw.
 * @param {string} label @param {boolean} pressed @param {(event: MouseEvent) => void} click
 */
function toggleButton(id, label, pressed, click, title = "", className = "") {
  return html(
    "button",
    { id, "aria-pressed": String(pressed), click, title: title || undefined, class: className || undefined },
    label,
  );
}

/** @param {string} name @param {HTMLElement[]} buttons */
function buttonGroup(name, buttons, title = "") {
  const label = name ? [html("span", { class: "name" }, name)] : [];
  return html(
    "div",
    { class: "group", role: "group", "aria-label": name || undefined, title: title || undefined },
    ...label,
    ...buttons,
  );
}

/**
 * Build radio-style buttons that set one field of the state.
 * @template {keyof State} Key
 * @param {Scene} scene @param {Key} key @param {[State[Key], string][]} choices
 */
function radioButtons({ state, setState }, key, choices) {
  return choices.map(([value, label]) =>
    toggleButton(`${key}-${value}`, label, state[key] === value, () => setState({ [key]: value })),
  );
}

/** @param {Scene} scene @param {(format: "svg" | "png") => void} save */
export function topBar(scene, save) {
  const { state, strings, setState } = scene;
  const views = /** @type {[ViewName, string][]} */ (Object.entries(strings.views));
  const formats = /** @type {const} */ (["svg", "png"]);
  const tools = [
    ...formats.map((format) => {
      const title = `${strings.save} ${format.toUpperCase()}`;
      return html(
        "button",
        { id: `save-${format}`, title, "aria-label": title, click: () => save(format) },
        `↓ ${format.toUpperCase()}`,
      );
    }),
    html(
      "button",
      { id: "language", click: () => setState({ language: state.language === "en" ? "zh" : "en" }) },
      strings.otherLanguage,
    ),
    html(
      "button",
      { id: "theme", title: strings.theme, "aria-label": strings.theme, click: () => setState({ dark: !state.dark }) },
      "◐",
    ),
  ];
  return [html("nav", {}, ...radioButtons(scene, "view", views)), buttonGroup("", tools)];
}

/** @param {Scene} scene */
function layerButtons({ state, maps, strings, setState }) {
  const layers =
    state.view === "arithmetic"
      ? [...new Set([...Object.keys(maps.arithmetic).map(Number), state.layer])]
      : maps.layers;
  return layers.map((layer) => {
    const isBest = state.kind === "cross" && trace.alignment?.layer === layer;
    return toggleButton(
      `layer-${layer}`,
      `${layer}${isBest ? " ★" : ""}`,
      state.layer === layer,
      () => setState({ layer }),
      isBest ? strings.best : "",
    );
  });
}

/** Build a button for each head. A modifier key adds or removes one. @param {Scene} scene */
function headButtons({ state, maps, strings, setState }) {
  const oneHeadOnly = state.view === "arithmetic";
  const selected = oneHeadOnly ? state.heads.slice(0, 1) : state.heads;
  const isAll = !oneHeadOnly && selected.length === maps.heads.length;
  const buttons = maps.heads.map((head) => {
    /** @param {MouseEvent} event */
    const onClick = (event) => {
      const adding = !oneHeadOnly && (event.shiftKey || event.ctrlKey || event.metaKey);
      const toggled = maps.heads.filter((other) => selected.includes(other) !== (other === head));
      setState({ heads: adding && toggled.length ? toggled : [head] });
    };
    const ablated = isAblated(maps, state.layer, head);
    const help = oneHeadOnly ? "" : strings.headHelp;
    const title = ablated ? strings.off : help;
    return toggleButton(
      `head-${head}`,
      String(head),
      !isAll && selected.includes(head),
      onClick,
      title,
      ablated ? "off" : "",
    );
  });
  return oneHeadOnly
    ? buttons
    : [toggleButton("head-all", strings.all, isAll, () => setState({ heads: maps.heads })), ...buttons];
}

/** Build the controls that apply to the current view. @param {Scene} scene */
export function toolbarGroups(scene) {
  const { state, maps, strings, setState } = scene;
  const kinds = /** @type {[Kind, string][]} */ (Object.entries(strings.kinds)).filter(([kind]) => kind in trace.maps);
  /** @type {HTMLElement[]} */
  const groups = kinds.length > 1 ? [buttonGroup(strings.attention, radioButtons(scene, "kind", kinds))] : [];
  if (state.view === "overview") {
    const sorts = Object.entries(strings.sorts).filter(([sort]) => sort === "position" || sort in maps.habits);
    return [...groups, buttonGroup(strings.sort, radioButtons(scene, "sort", sorts))];
  }
  groups.push(buttonGroup(strings.layer, layerButtons(scene)));
  groups.push(buttonGroup(state.view === "arithmetic" ? strings.head : strings.heads, headButtons(scene)));
  if (maps.reading) {
    const steps = /** @type {[Step, string][]} */ (Object.entries(strings.steps));
    groups.push(buttonGroup(strings.step, radioButtons(scene, "step", steps), strings.stepHelp));
  }
  if (state.view !== "arithmetic")
    groups.push(toggleButton("words", strings.wholeWords, state.words, () => setState({ words: !state.words })));
  if (state.view === "heatmap" && Math.max(scene.rows.length, scene.columns.length) > MAX_TOKENS_WITHOUT_ZOOM) {
    groups.push(toggleButton("zoom", strings.zoom, state.zoom, () => setState({ zoom: !state.zoom })));
  }
  return groups;
}
