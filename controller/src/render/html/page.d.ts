// The data that mod.rs gives the page, for the type checker.

type Tone = "good" | "bad" | "open";
type Labelled = [label: string, value: string];
type Block = [side: number, pair: number, slot: number, disturbances: string[], samples: number[]];

interface Cell {
  host: string;
  configuration: string;
  name: string;
  verdict: string;
  tone: Tone | null;
  ratio: number | null;
  figures: string[];
}

interface Row extends Cell {
  interval: { lower: number; upper: number } | null;
  medians: (number | null)[];
  pairs: number;
  work: unknown;
  conditional: string[];
  blocks: Block[];
}

interface Table {
  title: string | null;
  columns: [title: string, kind: string][];
  lines: { cells: string[]; tone: Tone | null }[];
  captions: string[];
}

interface Host {
  name: string;
  fingerprint: unknown;
  placements: [configuration: string, placement: unknown][];
}

interface Page {
  limit: number;
  budget: string;
  parts: number;
  loose: boolean;
  shows_configurations: boolean;
  rows: Row[];
  qualification: { hosts: Table; cells: Cell[]; limit: number } | null;
  tables: Table[];
  failures: Labelled[];
  advice: string[];
  remarks: string[];
  hosts: Host[];
  hashes: Labelled[];
  limits: Labelled[];
}
