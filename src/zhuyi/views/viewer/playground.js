// The server's playground: a form that runs a task, its result, and the viewer in an iframe.

import { html } from "./dom.js";
import { callApi, readAsDataUrl, readEvents, ServerError } from "./requests.js";

/** @typedef {{name: string, tasks: string[], reads: string, directions: [string, string][]}} ServedModel */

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
  /** @type {Record<string, string>} A task that is missing here is shown under its API name. */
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
const STREAMING_TASKS = ["generate", "chat"];

const language = navigator.language.startsWith("zh") ? "zh" : "en";
const strings = language === "zh" ? CHINESE : ENGLISH;
document.documentElement.lang = language;
document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";

const modelSelect = html("select", { id: "model", change: chooseModel });
const taskSelect = html("select", { id: "task", change: chooseTask });
const targetSelect = html("select", { id: "target" });
const key = html("input", { id: "key", type: "password", autocomplete: "off", change: listModels });
const context = html("textarea", { id: "context", rows: 4, dir: "auto" });
const text = html("textarea", { id: "text", rows: 2, dir: "auto" });
const file = html("input", { id: "file", type: "file", hidden: true });
const inputName = html("span");
const stopButton = html(
  "button",
  { id: "stop", type: "button", hidden: true, click: () => running.abort() },
  strings.stop,
);
const hint = html("span", { class: "name" }, strings.shortcut);
const result = html("p", { id: "result", role: "status", dir: "auto" });
const notes = html("div", { id: "notes", role: "alert" });
const viewer = html("div", { id: "viewer" });
const labels = {
  target: html("label", { hidden: true }, strings.into, targetSelect),
  key: html("label", { hidden: true }, strings.key, key),
  context: html("label", { hidden: true }, strings.context, context),
};
const form = html(
  "form",
  { submit, keydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event) },
  html(
    "div",
    { class: "choices" },
    html("label", {}, strings.model, modelSelect),
    html("label", {}, strings.task, taskSelect),
    labels.target,
    labels.key,
  ),
  labels.context,
  html("div", {}, html("label", {}, inputName), text, file),
  html("div", {}, html("button", { id: "run" }, strings.run), stopButton, hint),
);
const heading = html("h1", {}, "zhuyi 注意", html("small", {}, strings.title));
document.body.append(html("header", {}, heading), form, result, notes, viewer);

/** @type {ServedModel[]} */
let models = [];
let running = new AbortController();

/** @param {HTMLSelectElement} select @param {string[]} values @param {Record<string, string>} [names] */
function setOptions(select, values, names) {
  select.replaceChildren(...values.map((value) => html("option", { value }, names?.[value] ?? value)));
}

/** Show the messages that are not shown yet. @param {string[]} messages */
function addNotes(...messages) {
  const shown = [...notes.children].map((child) => child.textContent);
  notes.append(...messages.filter((message) => !shown.includes(message)).map((message) => html("p", {}, message)));
}

/** @param {unknown} error */
function showError(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  const needsKey = error instanceof ServerError && error.status === 401;
  if (needsKey) {
    labels.key.hidden = false;
    notes.replaceChildren(html("p", {}, key.value ? strings.wrongKey : strings.needsKey));
  } else {
    addNotes(error instanceof ServerError ? error.message : strings.unreachable);
  }
}

/** Clear the output and abort the running request, which cancels its work on the server. */
function clearOutput() {
  running.abort();
  running = new AbortController();
  for (const part of [result, notes, viewer]) part.replaceChildren();
  setBusy(false);
}

async function listModels() {
  try {
    models = await (await callApi("models", key.value)).json();
    setOptions(
      modelSelect,
      models.map((model) => model.name),
    );
    chooseModel();
  } catch (error) {
    showError(error);
  }
}

function chooseModel() {
  const { tasks, directions } = models[modelSelect.selectedIndex];
  const ordered = [...tasks.filter((task) => task !== "generate"), ...tasks.filter((task) => task === "generate")];
  setOptions(taskSelect, tasks.length ? ordered : ["trace"], strings.tasks);
  setOptions(targetSelect, [...new Set(directions.map(([, target]) => target))]);
  chooseTask();
}

function chooseTask() {
  const { reads } = models[modelSelect.selectedIndex];
  clearOutput();
  labels.target.hidden = taskSelect.value !== "translate" || targetSelect.length < 2;
  labels.context.hidden = taskSelect.value !== "answer";
  text.hidden = reads !== "text";
  file.hidden = !text.hidden;
  file.accept = reads === "image" ? "image/*" : "audio/*,video/*";
  inputName.textContent = `${strings.inputs[taskSelect.value] ?? strings.inputs[reads]} `;
  inputName.parentElement?.setAttribute("for", text.hidden ? "file" : "text");
}

/** Format a task's result as text. @param {any} record */
function formatResult(record) {
  /** @param {string} name @param {number} probability */
  const withProbability = (name, probability) => `${name} ${(100 * probability).toFixed(1)}%`;
  if ("label" in record) return record.label === null ? "" : withProbability(record.label, record.probability);
  if (record.entities)
    return record.entities.map((/** @type {any} */ entity) => `${entity.text} (${entity.label})`).join("\n");
  const masks = (record.candidates ?? []).map((/** @type {any[]} */ candidates) =>
    candidates.map((candidate) => withProbability(candidate.text, candidate.probability)).join(", "),
  );
  return [record.text, ...masks].join("\n");
}

/**
 * Run a task and return its response. Streamed text is shown as it arrives.
 * @param {string} task @param {object} body @param {AbortSignal} signal
 */
async function requestResult(task, body, signal) {
  if (!STREAMING_TASKS.includes(task)) return (await callApi(task, key.value, body, signal)).json();
  for await (const event of readEvents(await callApi(task, key.value, { ...body, stream: true }, signal))) {
    if (event.results) return event;
    result.append(event.text);
  }
}

/** Request a trace, of head 0 alone if all heads exceed the limit. @param {object} body @param {AbortSignal} signal */
async function requestTrace(body, signal) {
  try {
    return await callApi("trace", key.value, body, signal);
  } catch (error) {
    if (!(error instanceof ServerError && error.message.includes("trace_weights"))) throw error;
    const page = await callApi("trace", key.value, { ...body, heads: [0] }, signal);
    addNotes(strings.oneHead);
    return page;
  }
}

/** @param {boolean} isBusy */
function setBusy(isBusy) {
  hint.textContent = isBusy ? strings.working : strings.shortcut;
  stopButton.hidden = !isBusy;
}

/** @param {Event} event */
async function submit(event) {
  event.preventDefault();
  if (!models.length) return;
  if (text.hidden && !file.files?.length) return file.click();
  clearOutput();
  const { signal } = running;
  const task = taskSelect.value;
  setBusy(true);
  try {
    const body = {
      model: modelSelect.value,
      input: text.hidden && file.files ? await readAsDataUrl(file.files[0]) : text.value,
      target_lang: labels.target.hidden ? null : targetSelect.value,
      context: labels.context.hidden ? null : context.value,
    };
    const inputs = task === "translate" ? body.input.trim().split("\n") : body.input;
    const answer = task === "trace" ? null : await requestResult(task, { ...body, input: inputs }, signal);
    if (answer) result.textContent = answer.results.map(formatResult).join("\n") || strings.nothing;
    addNotes(...(answer?.warnings ?? []));
    if (task === "translate" && inputs.length > 1) addNotes(strings.firstLine);
    // These tasks may sample, so the trace is forced to follow the text that is shown.
    const target = STREAMING_TASKS.includes(task) ? answer.results[0].text : null;
    const input = task === "translate" ? inputs[0] : body.input;
    const page = await requestTrace(
      { ...body, input, task: answer && task, target, format: "html", words: true },
      signal,
    );
    viewer.replaceChildren(html("iframe", { title: strings.attention, srcdoc: await page.text() }));
    addNotes(...JSON.parse(page.headers.get("Zhuyi-Warnings") ?? "[]"));
  } catch (error) {
    showError(error);
  }
  if (signal === running.signal) setBusy(false);
}

listModels();
