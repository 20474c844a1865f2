// The server's playground: a form, the result, and the viewer in a frame.

import { html } from "./dom.js";
import { call, fileContent, readEvents, ServerError } from "./requests.js";

/** @typedef {{name: string, tasks: string[], reads: string, directions: [string, string][]}} Served */

const ENGLISH = {
  title: "Type, and see what attention does",
  model: "Model",
  task: "Task",
  into: "Into",
  key: "API key",
  context: "The text that holds the answer",
  run: "Run",
  stop: "Stop",
  firstLine: "The attention is that of the first line.",
  oneHead: "All heads would be past the server's limit, so this is head 0 of each layer.",
  wrongKey: "That is not this server's API key.",
  working: "Working…",
  shortcut: "or Ctrl+Enter",
  attention: "Attention",
  needsKey: "This server needs its API key.",
  nothing: "(nothing found)",
  unreachable: "The server cannot be reached.",
  /** @type {Record<string, string>} */
  inputs: { text: "Text", image: "Image", sound: "Recording", fill: "Text with [MASK]", answer: "Question" },
  /** @type {Record<string, string>} A task that is not here goes by its own name. */
  tasks: {},
};
/** @type {typeof ENGLISH} */
const CHINESE = {
  title: "输入文字，看注意力在做什么",
  model: "模型",
  task: "任务",
  into: "译为",
  key: "API 密钥",
  context: "包含答案的文本",
  run: "运行",
  stop: "停止",
  firstLine: "下面只显示第一行的注意力。",
  oneHead: "显示所有的头会超出服务器的限制，因此只显示每层的第 0 头。",
  wrongKey: "API 密钥不正确。",
  working: "运行中…",
  shortcut: "或按 Ctrl+Enter",
  attention: "注意力",
  needsKey: "此服务器需要 API 密钥。",
  nothing: "（没有找到）",
  unreachable: "无法连接服务器。",
  inputs: { text: "文本", image: "图片", sound: "录音", fill: "含 [MASK] 的文本", answer: "问题" },
  tasks: {
    translate: "翻译",
    summarize: "摘要",
    generate: "续写",
    chat: "对话",
    fill: "填空",
    classify: "分类",
    tag: "实体识别",
    answer: "问答",
    caption: "图片描述",
    transcribe: "语音转写",
    trace: "只看注意力",
  },
};
const STREAMING = ["generate", "chat"];

const language = navigator.language.startsWith("zh") ? "zh" : "en";
const says = language === "zh" ? CHINESE : ENGLISH;
document.documentElement.lang = language;
document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";

const modelChoice = html("select", { id: "model", change: chooseModel });
const taskChoice = html("select", { id: "task", change: chooseTask });
const targetChoice = html("select", { id: "target" });
const key = html("input", { id: "key", type: "password", autocomplete: "off", change: listModels });
const context = html("textarea", { id: "context", rows: 4, dir: "auto" });
const text = html("textarea", { id: "text", rows: 2, dir: "auto" });
const file = html("input", { id: "file", type: "file", hidden: true });
const inputName = html("span");
const stopper = html("button", { id: "stop", type: "button", hidden: true, click: () => running.abort() }, says.stop);
const hint = html("span", { class: "name" }, says.shortcut);
const result = html("p", { id: "result", role: "status", dir: "auto" });
const notes = html("div", { id: "notes", role: "alert" });
const viewer = html("div", { id: "viewer" });
const labels = {
  target: html("label", { hidden: true }, says.into, targetChoice),
  key: html("label", { hidden: true }, says.key, key),
  context: html("label", { hidden: true }, says.context, context),
};
const form = html(
  "form",
  { submit, keydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event) },
  html(
    "div",
    { class: "choices" },
    html("label", {}, says.model, modelChoice),
    html("label", {}, says.task, taskChoice),
    labels.target,
    labels.key,
  ),
  labels.context,
  html("div", {}, html("label", {}, inputName), text, file),
  html("div", {}, html("button", { id: "run" }, says.run), stopper, hint),
);
const heading = html("h1", {}, "zhuyi 注意", html("small", {}, says.title));
document.body.append(html("header", {}, heading), form, result, notes, viewer);

/** @type {Served[]} */
let models = [];
let running = new AbortController();

/** @param {HTMLSelectElement} select @param {string[]} values @param {Record<string, string>} [names] */
function offer(select, values, names) {
  select.replaceChildren(...values.map((value) => html("option", { value }, names?.[value] ?? value)));
}

/** @param {string[]} messages */
function note(...messages) {
  const shown = [...notes.children].map((each) => each.textContent);
  notes.append(...messages.filter((it) => !shown.includes(it)).map((it) => html("p", {}, it)));
}

/** @param {unknown} error */
function report(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  const needsKey = error instanceof ServerError && error.status === 401;
  if (needsKey) labels.key.hidden = false;
  if (needsKey) notes.replaceChildren(html("p", {}, key.value ? says.wrongKey : says.needsKey));
  else note(error instanceof ServerError ? error.message : says.unreachable);
}

/** The server stops the work of a request that is dropped. */
function clear() {
  running.abort();
  running = new AbortController();
  for (const part of [result, notes, viewer]) part.replaceChildren();
  showWork(false);
}

async function listModels() {
  try {
    models = await (await call("models", key.value)).json();
    offer(
      modelChoice,
      models.map((model) => model.name),
    );
    chooseModel();
  } catch (error) {
    report(error);
  }
}

function chooseModel() {
  const { tasks, directions } = models[modelChoice.selectedIndex];
  const ordered = [...tasks.filter((task) => task !== "generate"), ...tasks.filter((task) => task === "generate")];
  offer(taskChoice, tasks.length ? ordered : ["trace"], says.tasks);
  offer(targetChoice, [...new Set(directions.map(([, target]) => target))]);
  chooseTask();
}

function chooseTask() {
  const { reads } = models[modelChoice.selectedIndex];
  clear();
  labels.target.hidden = taskChoice.value !== "translate" || targetChoice.length < 2;
  labels.context.hidden = taskChoice.value !== "answer";
  text.hidden = reads !== "text";
  file.hidden = !text.hidden;
  file.accept = reads === "image" ? "image/*" : "audio/*,video/*";
  inputName.textContent = `${says.inputs[taskChoice.value] ?? says.inputs[reads]} `;
  inputName.parentElement?.setAttribute("for", text.hidden ? "file" : "text");
}

/** @param {any} record */
function described(record) {
  /** @param {string} name @param {number} probability */
  const likely = (name, probability) => `${name} ${(100 * probability).toFixed(1)}%`;
  if ("label" in record) return record.label === null ? "" : likely(record.label, record.probability);
  if (record.entities) return record.entities.map((/** @type {any} */ it) => `${it.text} (${it.label})`).join("\n");
  const gaps = (record.candidates ?? []).map((/** @type {any[]} */ gap) =>
    gap.map((it) => likely(it.text, it.probability)).join(", "),
  );
  return [record.text, ...gaps].join("\n");
}

/** @param {string} task @param {object} body @param {AbortSignal} signal */
async function answerOf(task, body, signal) {
  if (!STREAMING.includes(task)) return (await call(task, key.value, body, signal)).json();
  for await (const event of readEvents(await call(task, key.value, { ...body, stream: true }, signal))) {
    if (event.results) return event;
    result.append(event.text);
  }
}

/** @param {object} body @param {AbortSignal} signal */
async function traceOf(body, signal) {
  try {
    return await call("trace", key.value, body, signal);
  } catch (error) {
    if (!(error instanceof ServerError && error.message.includes("trace_weights"))) throw error;
    const page = await call("trace", key.value, { ...body, heads: [0] }, signal);
    note(says.oneHead);
    return page;
  }
}

/** @param {boolean} isWorking */
function showWork(isWorking) {
  hint.textContent = isWorking ? says.working : says.shortcut;
  stopper.hidden = !isWorking;
}

/** @param {Event} event */
async function submit(event) {
  event.preventDefault();
  if (!models.length) return;
  if (text.hidden && !file.files?.length) return file.click();
  clear();
  const { signal } = running;
  const task = taskChoice.value;
  showWork(true);
  try {
    const body = {
      model: modelChoice.value,
      input: text.hidden && file.files ? await fileContent(file.files[0]) : text.value,
      target_lang: labels.target.hidden ? null : targetChoice.value,
      context: labels.context.hidden ? null : context.value,
    };
    const inputs = task === "translate" ? body.input.trim().split("\n") : body.input;
    const answer = task === "trace" ? null : await answerOf(task, { ...body, input: inputs }, signal);
    if (answer) result.textContent = answer.results.map(described).join("\n") || says.nothing;
    note(...(answer?.warnings ?? []), ...(task === "translate" && inputs.length > 1 ? [says.firstLine] : []));
    // These may have been drawn at random, and the trace must be of this very result.
    const target = STREAMING.includes(task) ? answer.results[0].text : null;
    const input = task === "translate" ? inputs[0] : body.input;
    const page = await traceOf({ ...body, input, task: answer && task, target, format: "html", words: true }, signal);
    viewer.replaceChildren(html("iframe", { title: says.attention, srcdoc: await page.text() }));
    note(...JSON.parse(page.headers.get("Zhuyi-Warnings") ?? "[]"));
  } catch (error) {
    report(error);
  }
  if (signal === running.signal) showWork(false);
}

listModels();
