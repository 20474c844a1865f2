// The review's interface text, in English and Chinese.

/** @param {number} count */
const formatCount = (count) => count.toLocaleString("en");

const reviewEnglish = {
  title: "Review",
  otherLanguage: "中文",
  show: "Show",
  filters: {
    all: "All",
    open: "Not approved",
    doubt: "In doubt",
    corrected: "Corrected",
    approved: "Approved",
    warning: "With a warning",
  },
  order: "Order",
  orders: { confidence: "Least sure first", file: "As in the file" },
  search: "Search",
  save: "Save as TMX",
  keys: "Enter approves and goes on · Shift+Enter breaks the line · Alt+↓ and Alt+↑ move · Ctrl+S saves",
  translation: "Translation",
  confidence: "Confidence",
  origins: { model: "", memory: "Memory", draft: "Earlier draft" },
  approve: "Approve",
  approved: "✓ Approved",
  restore: "Undo the correction",
  terms: "Terms",
  unused: "not used",
  previous: "Previous",
  next: "Next",
  nothing: "No segment to show.",
  nothingToSave: "Nothing is corrected or approved yet.",
  notStored: "This browser cannot store your edits, so a reload would lose them. Save them before you leave.",
  empty: "The translation is empty, and will not be saved.",
  reordered: "The placeholders are in another order. Put them back, or number them, as in %2$s.",
  braces: "The braces do not match.",
  edges: "The spaces or line breaks at the start or the end have changed.",
  /** @param {string[]} placeholders */
  missing: (placeholders) => `Missing: ${placeholders.join("  ")}`,
  /** @param {string[]} placeholders */
  extra: (placeholders) => `Not in the source, or there too often: ${placeholders.join("  ")}`,
  /** @param {number} line */
  line: (line) => `line ${formatCount(line)}`,
  /** @param {number} count */
  occurs: (count) => `occurs ${formatCount(count)} times`,
  /** @param {number} percent */
  match: (percent) => `Memory, ${percent}% alike`,
  /** @param {number} first @param {number} last @param {number} count */
  range: (first, last, count) => `${formatCount(first)}–${formatCount(last)} of ${formatCount(count)}`,
  /** @param {number} approved @param {number} corrected @param {number} count */
  progress: (approved, corrected, count) =>
    `${formatCount(approved)} of ${formatCount(count)} approved, ${formatCount(corrected)} corrected`,
  /** @param {number} count */
  saveAnyway: (count) => `Translations with a warning: ${formatCount(count)}. Save anyway? Cancel shows them.`,
  /** @param {number} count @param {string} name */
  saved: (count, name) => `Saved ${formatCount(count)} in ${name}, which --memory and zhuyi train take.`,
};

/** @typedef {typeof reviewEnglish} ReviewStrings */

/** @type {ReviewStrings} */
const reviewChinese = {
  title: "审校",
  otherLanguage: "English",
  show: "显示",
  filters: { all: "全部", open: "未确认", doubt: "存疑", corrected: "已修改", approved: "已确认", warning: "有警告" },
  order: "排序",
  orders: { confidence: "置信度低的在前", file: "按文件顺序" },
  search: "搜索",
  save: "保存为 TMX",
  keys: "Enter 确认并转到下一条 · Shift+Enter 换行 · Alt+↓ 和 Alt+↑ 移动 · Ctrl+S 保存",
  translation: "译文",
  confidence: "置信度",
  origins: { model: "", memory: "记忆库", draft: "此前的草稿" },
  approve: "确认",
  approved: "✓ 已确认",
  restore: "撤销修改",
  terms: "术语",
  unused: "未使用",
  previous: "上一页",
  next: "下一页",
  nothing: "没有可显示的句段。",
  nothingToSave: "还没有修改或确认任何句段。",
  notStored: "此浏览器无法存储你的修改，刷新后会丢失。请在离开前保存。",
  empty: "译文为空，不会被保存。",
  reordered: "占位符的顺序变了。请恢复顺序，或为它们编号，如 %2$s。",
  braces: "花括号不配对。",
  edges: "开头或结尾的空格或换行变了。",
  missing: (placeholders) => `缺少：${placeholders.join("  ")}`,
  extra: (placeholders) => `原文中没有，或出现次数过多：${placeholders.join("  ")}`,
  line: (line) => `第 ${formatCount(line)} 行`,
  occurs: (count) => `出现 ${formatCount(count)} 次`,
  match: (percent) => `记忆库，匹配率 ${percent}%`,
  range: (first, last, count) => `第 ${formatCount(first)}–${formatCount(last)} 条，共 ${formatCount(count)} 条`,
  progress: (approved, corrected, count) =>
    `共 ${formatCount(count)} 条，已确认 ${formatCount(approved)} 条，已修改 ${formatCount(corrected)} 条`,
  saveAnyway: (count) => `有 ${formatCount(count)} 条译文带有警告。仍要保存吗？点“取消”可查看它们。`,
  saved: (count, name) => `已将 ${formatCount(count)} 条保存到 ${name}，可用于 --memory 和 zhuyi train。`,
};

export const REVIEW_STRINGS = { en: reviewEnglish, zh: reviewChinese };
