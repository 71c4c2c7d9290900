// A model's interface, whatever it runs on.

import { ARRAY_TYPES, lengthOf, takeArguments, valueOf } from "./tensors.mjs";

/** @import { Action, Description, Elements, Engine, Entry, Given, Interface, Options, Plan, Size } from "./plan.d.ts" */

/** @type {(url: URL) => Promise<Uint8Array>} */
async function download(url) {
  if (url.protocol === "file:" && globalThis.process?.versions?.node) {
    // A bundler would look for a module that is named in place.
    const name = "node:fs/promises";
    return (await import(/* webpackIgnore: true */ /* @vite-ignore */ name)).readFile(url);
  }
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

/** @type {(file: Plan["file"], source: NonNullable<Options["source"]>) => Promise<Uint8Array>} */
async function readSource(file, source) {
  const isAddress = typeof source === "string" || source instanceof URL;
  const name = isAddress ? source : `the given ${file.name}`;
  const bytes = isAddress
    ? await download(new URL(source, globalThis.location?.href ?? import.meta.url)).catch((cause) => {
      throw new Error(`cannot read ${name}: ${cause.message}`, { cause });
    })
    : ArrayBuffer.isView(source) ? source : new Uint8Array(source);
  const stamp = String.fromCharCode(...bytes.subarray(file.weightsAt - file.stamp.length, file.weightsAt));
  if (bytes.length !== file.bytes || stamp !== file.stamp) {
    throw new Error(`${name} is cut short, or comes from another build than this module`);
  }
  return bytes;
}

/** @type {(action: Action & { kind: "require" }, symbols: number[]) => void} */
function checkRequirement(action, symbols) {
  const [smaller, larger] = [valueOf(action.smaller, symbols), valueOf(action.larger, symbols)];
  if (smaller > larger) throw new RangeError(`${action.fault} (${smaller} against ${larger})`);
}

class Model {
  #engine;
  #entry;
  #layers;
  #symbols;
  /** @type {Promise<unknown>} */
  #lastTurn = Promise.resolve();
  #isDisposed = false;
  /** @type {Record<string, number[]>} */
  shapes = {};
  clampedIndices = 0;

  /** @param {Engine} engine @param {Entry} entry @param {Interface} described */
  constructor(engine, entry, described) {
    this.#engine = engine;
    this.#entry = entry;
    this.#layers = described.layers.length;
    this.#symbols = entry.symbols.map(() => 0);
    this.inputs = described.inputs;
    this.outputs = described.outputs;
    this.device = engine.name;
    this.threads = engine.threads;
  }

  /** @param {Given} inputs */
  run(inputs = {}) {
    return this.#inTurn(() => this.#run(inputs));
  }

  /** @param {Given} inputs */
  async profile(inputs = {}) {
    /** @type {number[]} */
    const milliseconds = new Array(this.#layers).fill(0);
    await this.#inTurn(() => this.#run(inputs, milliseconds));
    return milliseconds;
  }

  reset() {
    return this.#inTurn(async () => {
      this.#symbols = this.#symbols.map((value, symbol) => (this.#entry.symbols[symbol].isState ? 0 : value));
    });
  }

  async dispose() {
    await this.#lastTurn;
    if (!this.#isDisposed) this.#engine.dispose();
    this.#isDisposed = true;
  }

  /**
   * Runs share their memory, so each waits for the one before.
   * @template T @param {() => Promise<T>} work
   */
  #inTurn(work) {
    const turn = this.#lastTurn.then(() => {
      if (this.#isDisposed) throw new Error("the model has been disposed of");
      return work();
    });
    this.#lastTurn = turn.catch(() => {});
    return turn;
  }

  /** @param {Given} inputs @param {number[]} [milliseconds] @returns {Promise<Record<string, Elements>>} */
  async #run(inputs, milliseconds) {
    const [engine, entry] = [this.#engine, this.#entry];
    const { arrays, found } = takeArguments("input", inputs, this.inputs, entry.inputs, entry.symbols);
    // A run that fails leaves the state's sizes as they were.
    const symbols = this.#symbols.map((value, symbol) => found.get(symbol) ?? value);
    for (const action of entry.run) {
      if (action.kind === "require" && action.isOfInputs) checkRequirement(action, symbols);
    }
    for (const { place, bytes } of arrays) engine.write(place, bytes);
    // A branch that is not taken counts nothing.
    for (const { place, bytes } of entry.tallies) engine.write(place, new Uint8Array(bytes));
    await follow(entry.run, { engine, entry, symbols, milliseconds });

    const shapes = entry.outputs.map(({ shape }) => shape.map((size) => valueOf(size, symbols)));
    const reads = this.outputs.map(async (port, position) => {
      const type = ARRAY_TYPES[port.dtype];
      return new type(await engine.read(entry.outputs[position].place, lengthOf(port, shapes[position]) * type.BYTES_PER_ELEMENT));
    });
    const counts = entry.tallies.map(async ({ place, bytes }) => [...new Uint32Array(await engine.read(place, bytes))]);
    const [outputs, tallies] = await Promise.all([Promise.all(reads), Promise.all(counts), engine.finish()]);
    /** @type {<T>(values: T[]) => Record<string, T>} */
    const byName = (values) => Object.fromEntries(this.outputs.map((port, position) => [port.name, values[position]]));
    this.#symbols = symbols;
    this.shapes = byName(shapes);
    this.clampedIndices = tallies.flat().reduce((sum, count) => sum + count, 0);
    return byName(outputs);
  }
}

/**
 * @param {Action[]} actions
 * @param {{ engine: Engine, entry: Entry, symbols: number[], weights?: Uint8Array, milliseconds?: number[] }} run
 */
async function follow(actions, { engine, entry, symbols, weights, milliseconds }) {
  /** @type {(size: Size) => number} */
  const now = (size) => valueOf(size, symbols);
  for (let next = 0; next < actions.length;) {
    const action = actions[next++];
    switch (action.kind) {
      case "launch": {
        const [work, start] = [action.call.work.map(now), milliseconds ? performance.now() : 0];
        if (work.some((extent) => extent <= 0)) break;
        engine.launch(action.call, work, action.call.sizes.map(now));
        if (milliseconds) {
          await engine.finish();
          milliseconds[action.call.layer] += performance.now() - start;
        }
        break;
      }
      case "upload":
        if (weights) engine.write(action.to, weights.subarray(action.from, action.from + action.bytes));
        break;
      case "set":
      case "read": {
        const value = action.kind === "set" ? now(action.value) : new Int32Array(await engine.read(action.from, 4))[0];
        const { low, high } = entry.symbols[action.symbol];
        if (value < low || value > high) throw new RangeError(`${action.what} is ${value}, but must be from ${low} to ${high}`);
        symbols[action.symbol] = value;
        break;
      }
      case "require":
        checkRequirement(action, symbols);
        break;
      case "copy":
        if (now(action.bytes) > 0) engine.copy(action.from, action.to, now(action.offset), now(action.bytes));
        break;
      case "jump":
        if (now(action.unless) < 0) next = action.to;
    }
  }
}

/** @type {(entries: Interface[], task?: number) => number} */
function chooseEntry(entries, task) {
  const position = task === undefined && entries.length === 1 ? 0 : entries.findIndex((it) => it.task === task);
  if (position >= 0) return position;
  if (entries[0]?.task === null) throw new RangeError("the module is a whole network, and has no separate tasks");
  throw new RangeError(`give the option task, which is one of ${entries.map((it) => it.task).join(", ")}`);
}

/**
 * `prepareEngine` fails if the engine cannot run here, before any weights are fetched.
 * @param {Description} description
 * @param {Plan} plan
 * @param {Options & Required<Pick<Options, "source">>} options
 * @param {() => Promise<(code: Uint8Array) => Promise<Engine>>} prepareEngine
 */
export async function openModel(description, plan, options, prepareEngine) {
  const known = ["threads", "source", "task", "constants"];
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new TypeError(`there is no option ${unknown}; they are ${known.join(", ")}`);
  const position = chooseEntry(description.entries, options.task);
  const [entry, described] = [plan.entries[position], description.entries[position]];
  const { arrays } = takeArguments("constant", options.constants ?? {}, described.constants, entry.constants, []);
  const startEngine = await prepareEngine();
  const file = await readSource(plan.file, options.source);
  const engine = await startEngine(file.subarray(0, plan.file.codeBytes));
  try {
    for (const { place, bytes } of arrays) engine.write(place, bytes);
    await follow(entry.prepare, { engine, entry, symbols: [], weights: file.subarray(plan.file.weightsAt) });
    await engine.finish();
    engine.afterPreparing();
  } catch (error) {
    engine.dispose();
    throw error;
  }
  return new Model(engine, entry, described);
}
