// The JSON that page.py embeds in the page, and the types that all views share.

type Kind = "encoder" | "decoder" | "cross";
type Step = "writes" | "reads";
type ViewName = "reading" | "heatmap" | "lines" | "overview" | "arithmetic";
type Language = "en" | "zh";

/** The tokens `first` up to `end`, displayed under one label. */
interface TokenGroup {
  label: string;
  gap: string;
  first: number;
  end: number;
  special: boolean;
}

/** A layer's score function, and its encoded queries, keys and values. */
interface Arithmetic {
  score: string;
  scale: number;
  weighting: string;
  arrays: Record<string, string>;
}

/** One kind of attention. `queries`, `keys` and `reading` (the decoder's input) are names of axes. */
interface Maps {
  queries: string;
  keys: string;
  reading: string | null;
  layers: number[];
  heads: number[];
  ablated: [number, number][];
  /** Statistics of each head, by name and then `[layer][head]`. */
  habits: Record<string, number[][]>;
  arithmetic: Record<number, Arithmetic>;
  /** Each layer's weights `[heads, queries, keys]`, for `decodeArray`. */
  blocks: string[];
}

/** A prediction for the source tokens `first` up to `end`, or for the whole text if that range is empty. */
interface Finding {
  label: string;
  probability: number;
  token: number;
  first: number;
  end: number;
}

/** The image or spectrogram of an axis. The positions from `first` on are the cells of its grid, row by row. */
interface Canvas {
  picture: string;
  rows: number;
  columns: number;
  first: number;
  sound: string | null;
  seconds: number | null;
}

interface TraceData {
  opening: {
    kind: Kind;
    layer: number;
    heads: number[];
    step: Step;
    view: ViewName;
    words: boolean;
    language: Language | null;
  };
  alignment: { layer: number; step: Step } | null;
  task: string | null;
  ablated: string;
  findings: Finding[];
  precision: { weights: string; floor: number; vectors: string };
  canvases: Record<string, Canvas | undefined>;
  axes: Record<string, { tokens: TokenGroup[]; words: TokenGroup[] }>;
  maps: Record<Kind, Maps>;
}

/** Attention weights in row-major order, with NaN in the masked cells. */
interface Matrix {
  rows: number;
  columns: number;
  values: Float32Array;
}

interface State {
  view: ViewName;
  kind: Kind;
  layer: number;
  heads: number[];
  step: Step;
  words: boolean;
  /** The index of the selected query token. */
  query: number;
  sort: string;
  zoom: boolean;
  language: Language;
  dark: boolean;
}

/** All that a view needs to draw itself. */
interface Scene {
  state: State;
  maps: Maps;
  rows: TokenGroup[];
  columns: TokenGroup[];
  width: number;
  strings: typeof import("./words.js").STRINGS.en;
  /** Replace the text of the status line. */
  setStatus(...parts: (string | Node)[]): void;
  /** Change the state and redraw. */
  setState(changes: Partial<State>): void;
}

interface View {
  node: Element;
  /** It replaces the view's default hint. */
  hint?: string;
  /** Handle an arrow key. */
  move(dx: number, dy: number): void;
  enter?(): void;
}

/** The JSON that review.py builds. */
interface ReviewData {
  /** It names this review's edits in the browser's storage. */
  id: string;
  name: string;
  version: string;
  languages: [string, string];
  /** The least sure first. */
  segments: ReviewSegment[];
}

/** A text to review, and the indices of the document's `units` that have it. */
interface ReviewSegment {
  id: string;
  units: number[];
  key: string;
  line: number | null;
  source: string;
  text: string;
  origin: "model" | "memory" | "draft";
  confidence: number | null;
  doubts: Record<Language, string[]>;
  placeholders: string[];
  terms: { source: string; target: string | null; used: boolean }[];
  match: { target: string; similarity: number; differences: ["same" | "del" | "ins", string][] } | null;
}

/** A model, as the server's /api/models describes it. */
interface ServedModel {
  name: string;
  tasks: string[];
  task_info: Record<string, ServedTask>;
  reads: string;
  directions: [string, string][];
  document_suffixes: string[];
}

interface ServedTask {
  streams: boolean;
  translates: boolean;
  continues: boolean;
  needs_context: boolean;
}

/** The response of /api/documents. */
interface ServedDocument {
  id: string;
  name: string;
  warnings: string[];
  review: ReviewData;
}
