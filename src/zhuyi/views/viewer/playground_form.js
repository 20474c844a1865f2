// The playground's form: the choice of a model and a task, the fields that this task needs, and the buttons.

import { html, isComposing } from "./dom.js";
import { language, strings } from "./playground_words.js";
import { readAsDataUrl, setApiKey } from "./requests.js";

/** @param {HTMLSelectElement} select @param {string[]} values @param {Record<string, string>} [names] */
function setOptions(select, values, names) {
  select.replaceChildren(...values.map((value) => html("option", { value }, names?.[value] ?? value)));
}

const languageNames = new Intl.DisplayNames(language, { type: "language" });
const MAX_UNSORTED_LANGUAGES = 20;

/**
 * List some languages by name, and choose the first of the `preferred` that is among them.
 * @param {HTMLSelectElement} select @param {string[]} codes @param {string[]} preferred
 */
function setLanguages(select, codes, preferred) {
  const unique = [...new Set(codes)];
  // A checkpoint may call a language anything, and the browser throws at what is no code.
  const names = Object.fromEntries(
    unique.map((code) => [code, (/^[a-z]{2,3}(-Han[st])?$/.test(code) && languageNames.of(code)) || code]),
  );
  if (unique.length > MAX_UNSORTED_LANGUAGES) unique.sort((a, b) => names[a].localeCompare(names[b], language));
  setOptions(select, unique, names);
  const withScripts = preferred.flatMap((code) => [code, `${code}-Hans`]);
  select.value = withScripts.find((code) => unique.includes(code)) ?? unique[0];
}

export class TaskForm {
  key = html("input", { id: "key", type: "password", autocomplete: "off", input: () => setApiKey(this.key.value) });
  source = html("select", { id: "source", change: () => this.#listTargets([this.target.value, language, "en"]) });
  target = html("select", { id: "target" });
  text = html("textarea", { id: "text", rows: 2, dir: "auto" });
  file = html("input", { id: "file", type: "file" });
  stopButton = html("button", { id: "stop", type: "button", hidden: true }, strings.stop);
  newChatButton = html("button", { id: "new-chat", type: "button", hidden: true }, strings.newChat);
  /** @type {ServedModel[]} */
  #models = [];
  #model = html("select", { id: "model", change: () => this.#chooseModel() });
  #task = html("select", { id: "task", change: () => this.#chooseTask() });
  #context = html("textarea", { id: "context", rows: 4, dir: "auto" });
  #runButton = html("button", { id: "run", class: "primary", mousedown: (event) => this.#keepLayout(event) });
  #hint = html("span");
  #labels = {
    model: html("label", { hidden: true }, strings.model, this.#model),
    task: html("label", { hidden: true }, strings.task, this.#task),
    source: html("label", { hidden: true }, strings.from, this.source),
    target: html("label", { hidden: true }, strings.into, this.target),
    key: html("label", { hidden: true }, strings.key, this.key),
    context: html("label", { class: "field", hidden: true }, strings.context, this.#context),
    text: html("label", { class: "field" }, html("span", {}, strings.inputs.text), this.text),
    file: html("label", { class: "field", hidden: true }, html("span"), this.file),
  };
  #onTaskChange;

  /** @param {Element} conversation It goes above the text. @param {() => void} onTaskChange */
  constructor(conversation, onTaskChange) {
    const { model, task, source, target, key, context, text, file } = this.#labels;
    this.#onTaskChange = onTaskChange;
    /** Insert this into the page, and listen for its `submit`. */
    this.element = html(
      "form",
      { keydown: (event) => this.#onKey(event) },
      html("div", { class: "choices" }, key, model, task, source, target),
      conversation,
      context,
      text,
      file,
      html("div", { class: "buttons" }, this.#runButton, this.stopButton, this.#hint, this.newChatButton),
    );
    this.setBusy(false);
  }

  /** The chosen model. There is none until the server has accepted its key. @returns {ServedModel | undefined} */
  get model() {
    return this.#models[this.#model.selectedIndex];
  }

  /** The name of the chosen task. A model that has only traces has none. */
  get task() {
    return this.#task.value || null;
  }

  /** @returns {Partial<ServedTask>} */
  get taskInfo() {
    return this.model?.task_info[this.#task.value] ?? {};
  }

  get readsFile() {
    return !this.#labels.file.hidden;
  }

  /** The parameters that the choices give every request. */
  get parameters() {
    return {
      model: this.#model.value,
      source_lang: this.#labels.source.hidden ? null : this.source.value,
      target_lang: this.#labels.target.hidden ? null : this.target.value,
      context: this.#labels.context.hidden ? null : this.#context.value,
    };
  }

  /** Return the text, or the chosen file as a data URL. */
  async input() {
    return this.readsFile && this.file.files ? readAsDataUrl(this.file.files[0]) : this.text.value;
  }

  /** @param {ServedModel[]} models */
  setModels(models) {
    this.#models = models;
    const names = models.map((model) => model.name);
    setOptions(this.#model, names);
    this.#labels.model.hidden = false;
    this.#labels.task.hidden = false;
    this.#chooseModel();
  }

  askForKey() {
    if (!this.#labels.key.hidden) return;
    this.#labels.key.hidden = false;
    this.key.focus();
  }

  /** @param {boolean} isBusy */
  setBusy(isBusy) {
    const isChat = this.taskInfo.takes_history;
    const shortcut = isChat ? strings.chatShortcut : strings.shortcut;
    this.#runButton.textContent = isChat ? strings.send : strings.run;
    this.#hint.textContent = isBusy ? strings.working : shortcut;
    this.#hint.className = isBusy ? "name" : "name shortcut";
    this.stopButton.hidden = !isBusy;
  }

  #chooseModel() {
    const { tasks, task_info, directions } = this.#models[this.#model.selectedIndex];
    // Any model with a decoder can continue a text, so that is seldom what it is for.
    const ordered = tasks.toSorted((a, b) => Number(task_info[a].continues) - Number(task_info[b].continues));
    setOptions(this.#task, tasks.length ? ordered : [""], { ...strings.tasks, "": strings.attentionOnly });
    // A chat model needs no source language.
    const isChatModel = tasks.some((task) => task_info[task].takes_history);
    setLanguages(this.source, isChatModel ? [] : directions.map(([source]) => source), ["en"]);
    this.#listTargets(this.source.length > 1 ? [language, "zh"] : []);
    this.#chooseTask();
  }

  /** List the languages that the chosen source is translated into. @param {string[]} preferred */
  #listTargets(preferred) {
    const { directions } = this.#models[this.#model.selectedIndex];
    const possible = directions.filter(([source]) => !this.source.length || source === this.source.value);
    const targets = possible.map(([, target]) => target);
    setLanguages(this.target, targets, preferred);
  }

  #chooseTask() {
    const { reads } = this.#models[this.#model.selectedIndex];
    const { translates, needs_context, takes_history } = this.taskInfo;
    const { source, target, context, text, file } = this.#labels;
    source.hidden = !translates || this.source.length < 2;
    target.hidden = source.hidden && (!translates || this.target.length < 2);
    context.hidden = !needs_context;
    text.hidden = reads !== "text";
    file.hidden = reads === "text";
    const inputName = strings.inputs[this.#task.value] ?? strings.inputs[reads];
    for (const label of [text, file]) label.children[0].textContent = inputName;
    this.file.accept = reads === "image" ? "image/*" : "audio/*,video/*";
    this.newChatButton.hidden = !takes_history;
    this.#onTaskChange();
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    if (event.key !== "Enter" || isComposing(event)) return;
    const sendsMessage = this.taskInfo.takes_history && event.target === this.text && !event.shiftKey;
    if (!(sendsMessage || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    this.element.requestSubmit();
  }

  /** Leaving the key's field lists the models, which may move the button away mid-click. @param {MouseEvent} event */
  #keepLayout(event) {
    if (!this.model) event.preventDefault();
  }
}
