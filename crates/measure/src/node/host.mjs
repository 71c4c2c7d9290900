// What the worker asks of Node: to run kernels on a machine of its own, or a built module.

import { MOST_THREADS, Machine, hasRelaxedSimd } from "../../../toolchain/runtime/web/machine.mjs";

const [fs, url, v8] = await Promise.all([import("node:fs"), import("node:url"), import("node:v8")]);

/** @typedef {{ module: number, kernel: number, table: number[], items: number }} Call */
/** @typedef {{ name: string, type: string, shape: number[], bytes: number }} Given */
/** @typedef {Record<string, { data: ArrayBufferView, shape: number[] }>} Arrays */
/**
 * @typedef {object} Model
 * @property {(inputs: Arrays) => Promise<Record<string, ArrayBufferView>>} run
 * @property {(inputs: Arrays) => Promise<number[]>} profile
 * @property {() => Promise<void>} reset
 * @property {{ name: string }[]} outputs
 * @property {Record<string, number[]>} shapes
 * @property {number} clampedIndices
 */

// A page's code gets here after its first runs, and only this is worth timing.
v8.setFlagsFromString("--no-liftoff");
v8.setFlagsFromString("--no-wasm-lazy-compilation");
if (!hasRelaxedSimd()) v8.setFlagsFromString("--experimental-wasm-relaxed-simd");

/** @type {Machine} */
let machine;
/** @type {Model} */
let model;
/** @type {Arrays} */
let modelInputs;
/** @type {Record<string, ArrayBufferView>} */
let modelOutputs;

/** @type {(given: Given[], data: Uint8Array, start: number) => Arrays} */
function arraysOf(given, data, start) {
  const types = /** @type {Record<string, new (buffer: ArrayBufferLike) => ArrayBufferView>} */ (/** @type {unknown} */ (globalThis));
  return Object.fromEntries(given.map(({ name, type, shape, bytes }) => (
    [name, { data: new types[type](data.buffer.slice(start, (start += bytes))), shape }]
  )));
}

/** Each returns its result, and then any bytes. */
const OPERATIONS = {
  greet() {
    const { node, v8: engine } = process.versions;
    if (parseInt(node) < 18) throw new Error("too old");
    return [{ release: `Node ${parseInt(node)}, V8 ${engine.split(".", 2).join(".")}`, hasRelaxedSimd: hasRelaxedSimd() }];
  },

  /** @param {{ bytes: number, mostBytes: number }} request */
  reserve({ bytes, mostBytes }) {
    (machine ??= new Machine(bytes, mostBytes, true)).reserve(bytes);
    return [null];
  },

  /** @param {{ start: number, end: number }} request @param {Uint8Array} pattern */
  fill({ start, end }, pattern) {
    const part = new Uint8Array(machine.memory.buffer, start, end - start);
    part.set(pattern.subarray(0, part.length));
    for (let done = pattern.length; done < part.length; done *= 2) part.copyWithin(done, 0, done);
    return [null];
  },

  /** @param {{ start: number, end: number }} request */
  read: ({ start, end }) => [null, new Uint8Array(machine.memory.buffer, start, end - start)],

  /** @param {{ module: number }} request @param {Uint8Array} code */
  load: async ({ module }, code) => [await machine.load(module, code)],

  /** @param {{ module: number }} request */
  unload: ({ module }) => [machine.unload(module) ?? null],

  /** @param {{ layers: Call[][], runs: number, threads: number, scratchAt: number, scratchBytes: number }} request */
  async time(request) {
    const { layers, runs, threads } = request;
    await machine.employ(Math.min(threads, MOST_THREADS));
    const seconds = layers.map(() => 0);
    for (let run = 1, before = performance.now(); run <= runs; run++) {
      for (let layer = 0; layer < layers.length; layer++) {
        for (const call of layers[layer]) machine.run(call.module, call.kernel, call.table, call.items, request);
        if (layers.length === 1 && run < runs) continue;
        const after = performance.now();
        seconds[layer] += (after - before) / 1e3;
        before = after;
      }
    }
    return [seconds];
  },

  /** @param {{ path: string, task: number | null, threads: number | null, inputs: Given[], constants: Given[] }} request @param {Uint8Array} data */
  async create({ path, task, threads, inputs, constants }, data) {
    const { create } = await import(url.pathToFileURL(path).href);
    modelInputs = arraysOf(inputs, data, 0);
    const given = arraysOf(constants, data, inputs.reduce((sum, it) => sum + it.bytes, 0));
    model = await create({ task: task ?? undefined, threads: threads ?? undefined, constants: given });
    return [null];
  },

  /** A cache would fill, so every run is the first after a reset. @param {{ runs: number }} request */
  async run({ runs }) {
    const start = performance.now();
    for (let run = 0; run < runs; run++) {
      await model.reset();
      modelOutputs = await model.run(modelInputs);
    }
    return [(performance.now() - start) / 1e3];
  },

  async profile() {
    await model.reset();
    return [(await model.profile(modelInputs)).map((milliseconds) => milliseconds / 1e3)];
  },

  /** @param {{ position: number }} request */
  output({ position }) {
    const { name } = model.outputs[position];
    return [model.shapes[name], new Uint8Array(modelOutputs[name].buffer)];
  },

  clampedIndices: () => [model.clampedIndices],
};

/** @type {(bytes: number) => Uint8Array} */
function receive(bytes) {
  const data = new Uint8Array(bytes);
  for (let done = 0, count; done < bytes; done += count) {
    count = fs.readSync(0, data, done, bytes - done, null);
    if (count === 0) process.exit();
  }
  return data;
}

/** @type {(data: Uint8Array) => void} */
function send(data) {
  for (let done = 0; done < data.length;) done += fs.writeSync(1, data, done);
}

for (;;) {
  const [request, data] = [...new Uint32Array(receive(8).buffer)].map(receive);
  const [operation, parameters] = JSON.parse(new TextDecoder().decode(request));
  /** @type {[object, Uint8Array]} */
  const [answer, bytes] = await (async () => OPERATIONS[/** @type {keyof typeof OPERATIONS} */ (operation)](parameters, data))().then(
    ([result, more]) => [{ Ok: result }, /** @type {Uint8Array | undefined} */ (more) ?? new Uint8Array()],
    (error) => [{ Err: error.message }, new Uint8Array()],
  );
  const text = Buffer.from(JSON.stringify(answer));
  send(Buffer.concat([new Uint8Array(new Uint32Array([text.length, bytes.length]).buffer), text]));
  send(bytes);
}
