// The server's playground: a form that runs a task, its result, and the viewer in an iframe or a file's review.

import { html } from "./dom.js";
import { reviewDocument } from "./playground_document.js";
import { language, strings } from "./playground_words.js";
import { callApi, readAsDataUrl, readEvents, ServerError } from "./requests.js";

document.documentElement.lang = language;
document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";

const modelSelect = html("select", { id: "model", change: chooseModel });
const taskSelect = html("select", { id: "task", change: chooseTask });
const targetSelect = html("select", { id: "target", change: reopenDocument });
const key = html("input", { id: "key", type: "password", autocomplete: "off", change: listModels });
const context = html("textarea", { id: "context", rows: 4, dir: "auto" });
const text = html("textarea", { id: "text", rows: 2, dir: "auto" });
const file = html("input", { id: "file", type: "file", hidden: true });
const documentInput = html("input", { id: "document", type: "file", hidden: true, change: takeChosenDocument });
const retranslate = html("input", { id: "retranslate", type: "checkbox", change: reopenDocument });
const dropArea = html(
  "div",
  { id: "drop", hidden: true },
  strings.dropFile,
  html("button", { type: "button", click: () => documentInput.click() }, strings.chooseFile),
  html("label", {}, retranslate, strings.retranslate),
  documentInput,
);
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
  dropArea,
);
const heading = html("h1", {}, "zhuyi 注意", html("small", {}, strings.title));
document.body.append(html("header", {}, heading), form, result, notes, viewer);

/** @type {ServedModel[]} */
let models = [];
let running = new AbortController();
/** @type {File | null} The file that is being translated or reviewed. */
let openedDocument = null;

/** Return what the server says of the chosen task. A model that has only traces has no task. */
function taskInfo() {
  return /** @type {Partial<ServedTask>} */ (models[modelSelect.selectedIndex].task_info[taskSelect.value] ?? {});
}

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
  openedDocument = null;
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
  const { tasks, task_info, directions } = models[modelSelect.selectedIndex];
  // Any model with a decoder can continue a text, so that is seldom what it is for.
  const ordered = tasks.toSorted((a, b) => Number(task_info[a].continues) - Number(task_info[b].continues));
  setOptions(taskSelect, tasks.length ? ordered : [""], { ...strings.tasks, "": strings.attentionOnly });
  setOptions(targetSelect, [...new Set(directions.map(([, target]) => target))]);
  chooseTask();
}

function chooseTask() {
  const { reads, document_suffixes } = models[modelSelect.selectedIndex];
  const { translates, needs_context } = taskInfo();
  clearOutput();
  labels.target.hidden = !translates || targetSelect.length < 2;
  labels.context.hidden = !needs_context;
  dropArea.hidden = !translates;
  documentInput.accept = document_suffixes.join(",");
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
  if (!taskInfo().streams) return (await callApi(task, key.value, body, signal)).json();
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

/** Do some work in place of any that is running, and show its error. @param {(signal: AbortSignal) => Promise<void>} work */
async function runInstead(work) {
  clearOutput();
  const { signal } = running;
  setBusy(true);
  try {
    await work(signal);
  } catch (error) {
    showError(error);
  }
  if (signal === running.signal) setBusy(false);
}

/** Return the parameters that the form's choices give every request. */
function chosenParameters() {
  return { model: modelSelect.value, target_lang: labels.target.hidden ? null : targetSelect.value };
}

/** @param {Event} event */
function submit(event) {
  event.preventDefault();
  if (!models.length) return;
  if (text.hidden && !file.files?.length) file.click();
  else runInstead(showResultAndTrace);
}

/** @param {AbortSignal} signal */
async function showResultAndTrace(signal) {
  const task = taskSelect.value || null;
  const { streams, translates } = taskInfo();
  const body = { ...chosenParameters(), context: labels.context.hidden ? null : context.value };
  const input = text.hidden && file.files ? await readAsDataUrl(file.files[0]) : text.value;
  const lines = translates ? input.trim().split("\n") : null;
  const answer = task && (await requestResult(task, { ...body, input: lines ?? input }, signal));
  if (answer) result.textContent = answer.results.map(formatResult).join("\n") || strings.nothing;
  addNotes(...(answer?.warnings ?? []));
  if (lines && lines.length > 1) addNotes(strings.firstLine);
  // These tasks may sample, so the trace is forced to follow the text that is shown.
  const target = streams ? answer.results[0].text : null;
  const page = await requestTrace(
    { ...body, input: lines?.[0] ?? input, task, target, format: "html", words: true },
    signal,
  );
  viewer.replaceChildren(html("iframe", { title: strings.attention, srcdoc: await page.text() }));
  addNotes(...JSON.parse(page.headers.get("Zhuyi-Warnings") ?? "[]"));
}

/** Translate a file, and show its review. @param {File} chosen */
function openDocument(chosen) {
  /** @param {unknown} error */
  function onError(error) {
    showError(error);
    notes.scrollIntoView({ block: "end" }); // The reviewer may be far down the page.
  }
  runInstead(async (signal) => {
    openedDocument = chosen;
    const options = { ...chosenParameters(), retranslate: retranslate.checked };
    const { element, warnings } = await reviewDocument(chosen, options, { apiKey: () => key.value, signal, onError });
    viewer.replaceChildren(element);
    addNotes(...warnings);
  });
}

function reopenDocument() {
  if (openedDocument) openDocument(openedDocument);
}

function takeChosenDocument() {
  if (documentInput.files?.length) openDocument(documentInput.files[0]);
  documentInput.value = ""; // Else choosing the same file again would do nothing.
}

/** Take a file that is dropped anywhere on the page, which the browser would otherwise open. @param {DragEvent} event */
function onDrag(event) {
  if (dropArea.hidden || !event.dataTransfer?.types.includes("Files")) return;
  event.preventDefault();
  dropArea.classList.toggle("active", event.type === "dragover");
  if (event.type !== "drop") return;
  const { files } = event.dataTransfer;
  if (files.length === 1) openDocument(files[0]);
  else addNotes(strings.oneFile);
}

for (const type of /** @type {const} */ (["dragover", "dragleave", "drop"])) addEventListener(type, onDrag);
listModels();
