/** An array with its shape, for an input that has several extents which vary. */
export interface Tensor<Elements> {
  data: Elements;
  shape: readonly number[];
}

export interface Port {
  readonly name: string;
  readonly dtype: string;
  /** The largest, where it varies. */
  readonly shape: readonly number[];
  /** For each axis, how it varies. */
  readonly varying?: readonly ({ name: string; low: number } | null)[];
  /** The scale and the zero point: real = scale * (integer - zero point). */
  readonly quantization: readonly [number, number] | null;
}

export interface Options {
  /** For WebAssembly. By default, those that it was built for, or one in a page that is not cross-origin isolated. */
  threads?: number;
  /** The address or the bytes of the file that was built with this module. By default it lies beside it. */
  source?: string | URL | ArrayBuffer | Uint8Array;
  /** Which task to run, where the module has several. */
  task?: number;
  /** A task's constants. A network holds its own. */
  constants?: Constants;
}

export interface Model {
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  /** What it runs on. */
  readonly device: string;
  /** 0 on a GPU. */
  readonly threads: number;
  /** Each output's shape in the last run. */
  readonly shapes: { readonly [Name in keyof Outputs]: number[] };
  /** How many indices the last run found out of range and clamped, such as token ids past the end of a table. */
  readonly clampedIndices: number;
  /** Runs take turns, so leave the inputs unchanged until the promise settles. The outputs are new arrays. */
  run(inputs: Inputs): Promise<Outputs>;
  /** Runs, and gives the milliseconds of each layer. */
  profile(inputs: Inputs): Promise<number[]>;
  /** Returns any state to its start. */
  reset(): Promise<void>;
  /** Ends its threads, or gives the GPU back. */
  dispose(): Promise<void>;
}

export function create(options?: Options): Promise<Model>;
