// What a build writes into a module, and what the runtime's parts share. A place is an address in
// WebAssembly's memory, or the number of a buffer on a GPU.

export type Size = number | { symbol: number } | [string, Size, Size];

export type Elements =
  | Int8Array | Uint8Array | Int16Array | Uint16Array | Int32Array | Uint32Array
  | BigInt64Array | BigUint64Array | Float32Array | Float64Array;
export type Given = Record<string, Elements | { data: Elements; shape: number[] }>;

export interface Port {
  name: string;
  dtype: string;
  shape: number[];
}

export interface Interface {
  task: number | null;
  inputs: Port[];
  constants: Port[];
  outputs: Port[];
  layers: unknown[];
}

export interface Description {
  threads: number;
  entries: Interface[];
}

export interface Call {
  module: number;
  /** A function of the module. */
  kernel: string;
  places: number[];
  sizes: Size[];
  /** Its items, or its grid. */
  work: Size[];
  layer: number;
}

export type Action =
  | { kind: "launch"; call: Call }
  | { kind: "upload"; from: number; bytes: number; to: number }
  | { kind: "set"; symbol: number; value: Size; what: string }
  | { kind: "read"; symbol: number; from: number; what: string }
  | { kind: "require"; smaller: Size; larger: Size; fault: string; isOfInputs: boolean }
  | { kind: "copy"; from: number; to: number; offset: Size; bytes: Size }
  | { kind: "jump"; unless: Size; to: number };

export interface Placed {
  place: number;
  shape: Size[];
}

export interface Entry {
  symbols: { name: string; low: number; high: number; isState: boolean }[];
  inputs: Placed[];
  constants: Placed[];
  outputs: Placed[];
  /** Where a run counts the indices that it clamps. */
  tallies: { place: number; bytes: number }[];
  prepare: Action[];
  run: Action[];
}

export interface Plan {
  entries: Entry[];
  /** The file beside the module: its code, if any, then the stamp, and then its weights. */
  file: { name: string; bytes: number; codeBytes: number; stamp: string; weightsAt: number };
}

export interface Routine {
  name: string;
  dtype: string;
  shape: Size[];
  sizes?: Size[];
  largest?: boolean;
  exclusive?: boolean;
  reverse?: boolean;
  join?: string | null;
}

export interface WasmPlan extends Plan {
  isRelaxed: boolean;
  /** Each thread's scratch memory follows the other places. */
  scratchAt: number;
  scratchBytes: number;
  /** By module. */
  routines: Record<number, Routine>;
}

export interface GpuPlan extends Plan {
  modules: string[];
  buffers: number[];
  /** The buffers from here on serve only to prepare. */
  firstSetup: number;
  /** What its kernels need, by WebGPU's names. */
  limits: Record<string, number>;
}

export interface Options {
  threads?: number;
  source?: string | URL | ArrayBuffer | Uint8Array;
  task?: number;
  constants?: Given;
}

/** Its work happens in the order of the calls. */
export interface Engine {
  name: string;
  threads: number;
  write(place: number, bytes: Uint8Array): void;
  read(place: number, bytes: number): Promise<ArrayBuffer>;
  copy(from: number, to: number, offset: number, bytes: number): void;
  launch(call: Call, work: number[], sizes: number[]): void;
  /** Waits for all the work so far, and fails if any has. */
  finish(): Promise<void>;
  afterPreparing(): void;
  dispose(): void;
}
