// What page.py embeds, and what the views share.

type Kind = "encoder" | "decoder" | "cross";
type Step = "writes" | "reads";
type ViewName = "reading" | "heatmap" | "lines" | "overview" | "arithmetic";
type Language = "en" | "zh";

/** Tokens `first` up to `end`, shown as one. */
interface Unit {
  label: string;
  gap: string;
  first: number;
  end: number;
  special: boolean;
}

interface Arithmetic {
  score: string;
  scale: number;
  weighting: string;
  arrays: Record<string, string>;
}

interface Maps {
  queries: string;
  keys: string;
  reading: string | null;
  layers: number[];
  heads: number[];
  ablated: [number, number][];
  habits: Record<string, number[][]>;
  arithmetic: Record<number, Arithmetic>;
  /** For each layer, `[heads, queries, keys]`, packed. */
  blocks: string[];
}

/** What the model found in the source's tokens `first` up to `end`; with none, in the whole text. */
interface Finding {
  label: string;
  probability: number;
  token: number;
  first: number;
  end: number;
}

/** The image or recording of an axis. Its cells cover the picture, row after row, from the position `first`. */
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
  axes: Record<string, { tokens: Unit[]; words: Unit[] }>;
  maps: Record<Kind, Maps>;
}

/** NaN stands for a masked cell. */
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
  /** The token pointed at, among the queries. */
  query: number;
  sort: string;
  zoom: boolean;
  language: Language;
  dark: boolean;
}

interface Scene {
  state: State;
  maps: Maps;
  rows: Unit[];
  columns: Unit[];
  width: number;
  words: typeof import("./words.js").WORDS.en;
  /** Tells what is pointed at. */
  say(...parts: (string | Node)[]): void;
  change(changes: Partial<State>): void;
}

interface View {
  node: Element;
  /** In the place of the usual one. */
  hint?: string;
  /** An arrow key. */
  move(across: number, down: number): void;
  enter?(): void;
}
