// Every layer and head as a thumbnail, in place or sorted by what the head does.

import { paint } from "./colours.js";
import { headMatrices, highest, isAblated } from "./data.js";
import { html, within } from "./dom.js";

/** @type {Map<string, HTMLCanvasElement[]>} */
const painted = new Map();

/** @param {Scene} scene @param {number} layer */
async function thumbnails({ state, maps }, layer) {
  const key = `${state.kind} ${layer} ${state.dark}`;
  if (!painted.has(key)) {
    const matrices = await headMatrices(maps, layer, maps.heads);
    painted.set(
      key,
      matrices.map((matrix) => paint(matrix, highest(matrix.values), state.dark, 64)),
    );
  }
  return painted.get(key) ?? [];
}

/** @param {Scene} scene @returns {Promise<View>} */
export async function drawOverview(scene) {
  const { state, maps, words } = scene;
  const habit = maps.habits[state.sort];
  const across = Math.max(
    1,
    Math.min(habit ? Math.max(6, maps.heads.length) : maps.heads.length, Math.floor(scene.width / 66)),
  );
  const size = Math.min(maps.layers.length > 3 ? 150 : 220, Math.floor(scene.width / across) - 8);

  const tiles = [];
  for (const [row, layer] of maps.layers.entries()) {
    for (const [column, canvas] of (await thumbnails(scene, layer)).entries()) {
      const head = maps.heads[column];
      const measure = habit?.[row][column] ?? 0;
      const isOff = isAblated(maps, layer, head);
      const name = `${words.layerNamed(layer)}${words.comma}${words.headsNamed([head])}`;
      const open = () => scene.change({ view: "heatmap", layer, heads: [head] });
      const tell = () => {
        const habits = Object.entries(maps.habits).map(
          ([sort, table]) => `${words.sorts[sort]} ${table[row][column].toFixed(2)}`,
        );
        scene.say(`${name} · ${isOff ? words.off : habits.join(" · ")}`);
      };
      canvas.style.cssText = `width:${size}px;height:${size * Math.min(1.3, Math.max(0.6, canvas.height / canvas.width))}px`;
      const caption = html("span", { class: isOff && "off" }, size > 100 ? name : `${layer} : ${head}`);
      const node = html(
        "button",
        { class: "tile", tabindex: -1, "aria-label": name, click: open, pointerenter: tell },
        canvas,
        caption,
      );
      if (habit) node.append(html("b", {}, measure.toFixed(2)));
      tiles.push({ node, measure, open, tell });
    }
  }
  const sorted = tiles.sort((a, b) => b.measure - a.measure);

  let place = -1;
  const columns = `grid-template-columns:repeat(${across},${size}px)`;
  return {
    node: html("div", { class: "tiles", style: columns }, ...sorted.map((tile) => tile.node)),
    move(right, down) {
      sorted[place]?.node.classList.remove("chosen");
      place = place < 0 ? 0 : within(place + right + down * across, sorted.length);
      sorted[place].node.classList.add("chosen");
      sorted[place].node.scrollIntoView({ block: "nearest" });
      sorted[place].tell();
    },
    enter: () => sorted[place]?.open(),
  };
}
