// WebAssembly's memory, the kernels on it, and the threads that share their items.
//
// Memory starts with the words that threads meet at, a kernel's table of arguments, and each
// thread's stack. Places start at 2 MiB.

import { mathFunctions } from "./math.mjs";

/** @typedef {(table: number, scratch: number, begin: number, end: number) => void} Kernel */
/** @typedef {{ memory: WebAssembly.Memory, thread: number, changes: [number, WebAssembly.Module | null][] }} Update */

export const MOST_THREADS = 64;
const PAGE_BYTES = 65536;
const CHUNKS_PER_THREAD = 4;

/**
 * What every thread does. A worker gets this function as text, so it uses nothing outside itself.
 * @param {ReturnType<typeof mathFunctions>} math
 */
function threadTools(math) {
  const [TABLE, STACKS, STACK_BYTES, SPINS] = [1024, 1 << 20, 16384, 50000];
  // Words of memory. `LEFT` counts the chunks that nobody has taken, and below zero it sends workers back
  // to their messages.
  const WORDS = { LEFT: 32, UNFINISHED: 64, SLEEPERS: 96, FAILED: 97, MODULE: 128, KERNEL: 129, ITEMS: 130, CHUNKS: 131, SCRATCH: 132, STRIDE: 133 };

  /** @type {(module: WebAssembly.Module, memory: WebAssembly.Memory, thread: number) => Promise<Kernel[]>} */
  async function instantiate(module, memory, thread) {
    /** @type {WebAssembly.ModuleImports} */
    const env = {};
    for (const { name } of WebAssembly.Module.imports(module)) env[name] = math[name] ?? math[name.replace(/f$/, "")];
    env.__linear_memory = memory;
    env.__stack_pointer = new WebAssembly.Global({ value: "i32", mutable: true }, STACKS + (thread + 1) * STACK_BYTES);
    const { exports } = await WebAssembly.instantiate(module, { env });
    return WebAssembly.Module.exports(module).map(({ name }) => /** @type {Kernel} */ (exports[name]));
  }

  /**
   * A call cannot end while a thread holds one of its chunks, so its words are read after taking one.
   * @type {(words: Int32Array, modules: Map<number, Kernel[]>, thread: number) => void}
   */
  function takeChunks(words, modules, thread) {
    for (let left; (left = Atomics.load(words, WORDS.LEFT)) > 0;) {
      if (Atomics.compareExchange(words, WORDS.LEFT, left, left - 1) !== left) continue;
      const [items, chunks] = [words[WORDS.ITEMS], words[WORDS.CHUNKS]];
      const [begin, end] = [Math.floor((items * (chunks - left)) / chunks), Math.floor((items * (chunks - left + 1)) / chunks)];
      try {
        const kernels = /** @type {Kernel[]} */ (modules.get(words[WORDS.MODULE]));
        kernels[words[WORDS.KERNEL]](TABLE, words[WORDS.SCRATCH] + thread * words[WORDS.STRIDE], begin, end);
      } catch {
        Atomics.store(words, WORDS.FAILED, 1);
      }
      Atomics.sub(words, WORDS.UNFINISHED, 1);
    }
  }

  async function serve() {
    const name = "node:worker_threads";
    const port = globalThis.process?.versions?.node ? (await import(/* webpackIgnore: true */ /* @vite-ignore */ name)).parentPort : globalThis;
    /** @type {Map<number, Kernel[]>} */
    const modules = new Map();
    port.onmessage = async (/** @type {{ data: Update }} */ { data: { memory, thread, changes } }) => {
      for (const [id, module] of changes) {
        if (module) modules.set(id, await instantiate(module, memory, thread));
        else modules.delete(id);
      }
      const words = new Int32Array(memory.buffer);
      port.postMessage("ready");
      for (let spins = 0, left; (left = Atomics.load(words, WORDS.LEFT)) >= 0; spins++) {
        if (left > 0) {
          takeChunks(words, modules, thread);
          spins = 0;
        } else if (spins > SPINS) {
          Atomics.add(words, WORDS.SLEEPERS, 1);
          Atomics.wait(words, WORDS.LEFT, 0);
          Atomics.sub(words, WORDS.SLEEPERS, 1);
          spins = 0;
        }
      }
      port.postMessage("paused");
    };
  }

  return { TABLE, WORDS, instantiate, takeChunks, serve };
}

const { TABLE, WORDS, instantiate, takeChunks } = threadTools(mathFunctions());

/** A worker. It keeps Node alive only while an answer is awaited. */
class Helper {
  #worker;
  /** @type {string[]} */
  #said = [];
  /** @type {Error | undefined} */
  #failure;
  #wake = () => {};

  static async start() {
    const source = `(${threadTools})((${mathFunctions})()).serve()`;
    if (!globalThis.process?.versions?.node) {
      return new Helper(new Worker(URL.createObjectURL(new Blob([source], { type: "text/javascript" }))));
    }
    const name = "node:worker_threads";
    const threads = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
    // Without streams of its own, a worker would make the process's stop blocking.
    return new Helper(new threads.Worker(source, { eval: true, execArgv: [], stdout: true, stderr: true }));
  }

  /** @param {Worker | import("node:worker_threads").Worker} worker */
  constructor(worker) {
    this.#worker = worker;
    /** @type {(word: string) => void} */
    const hear = (word) => {
      this.#said.push(word);
      this.#wake();
    };
    /** @type {(error: { message?: string }) => void} */
    const fail = (error) => {
      this.#failure = new Error(`a thread did not start: ${error.message ?? "the page may forbid workers from blob: addresses"}`);
      this.#wake();
    };
    if ("on" in worker) worker.on("message", hear).on("error", fail);
    else Object.assign(worker, { onmessage: (/** @type {MessageEvent} */ event) => hear(event.data), onerror: fail });
  }

  /** @param {Update} update */
  post(update) {
    this.#worker.postMessage(update, []);
  }

  async nextWord() {
    if ("ref" in this.#worker) this.#worker.ref();
    while (this.#said.length === 0 && !this.#failure) await new Promise((wake) => (this.#wake = () => wake(null)));
    if ("unref" in this.#worker) this.#worker.unref();
    if (this.#failure) throw this.#failure;
    this.#said.shift();
  }

  end() {
    this.#worker.terminate();
  }
}

/** @type {(instructions: number[]) => boolean} */
function knows(instructions) {
  const body = [0, ...instructions, 0x1a, 0x0b];
  const head = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, 1, 4, 1, 0x60, 0, 0, 3, 2, 1, 0];
  return typeof WebAssembly === "object" && WebAssembly.validate(new Uint8Array([...head, 10, body.length + 2, 1, body.length, ...body]));
}

const SPLAT_ZERO = [0x41, 0, 0xfd, 0x0f];
export const hasSimd = () => knows(SPLAT_ZERO);
export const hasRelaxedSimd = () => knows([...SPLAT_ZERO, ...SPLAT_ZERO, ...SPLAT_ZERO, 0xfd, 0x85, 0x02]);

export class Machine {
  #isShared;
  #words;
  /** @type {Map<number, Kernel[]>} */
  #kernels = new Map();
  /** @type {Map<number, WebAssembly.Module>} */
  #modules = new Map();
  /** @type {Helper[]} */
  #helpers = [];
  /** @type {Update["changes"]} */
  #changes = [];

  /** @param {number} bytes @param {number} mostBytes @param {boolean} isShared */
  constructor(bytes, mostBytes, isShared) {
    const [initial, maximum] = [bytes, mostBytes].map((it) => Math.ceil(it / PAGE_BYTES));
    try {
      this.memory = new WebAssembly.Memory({ initial, maximum, shared: isShared });
    } catch (cause) {
      throw new RangeError(`cannot get ${Math.ceil(bytes / 2 ** 20)} MiB of memory for WebAssembly`, { cause });
    }
    this.#isShared = isShared;
    this.#words = new Int32Array(this.memory.buffer);
  }

  /** @param {number} bytes */
  reserve(bytes) {
    const lacking = bytes - this.memory.buffer.byteLength;
    if (lacking > 0) this.memory.grow(Math.ceil(lacking / PAGE_BYTES));
    this.#words = new Int32Array(this.memory.buffer);
  }

  /** Returns the names of its kernels. @param {number} id @param {Uint8Array} code */
  async load(id, code) {
    const copy = new Uint8Array(code);
    // The byte after the memory's name and kind says whether it is shared.
    const name = "__linear_memory";
    const at = copy.findIndex((_, start) => [...name].every((letter, offset) => copy[start + offset] === letter.charCodeAt(0)));
    if (this.#isShared) copy[at + name.length + 1] |= 2;
    const module = await WebAssembly.compile(copy);
    this.#kernels.set(id, await instantiate(module, this.memory, 0));
    this.#modules.set(id, module);
    if (this.#helpers.length > 0) this.#changes.push([id, module]);
    return WebAssembly.Module.exports(module).map((it) => it.name);
  }

  /** @param {number} id */
  unload(id) {
    this.#kernels.delete(id);
    this.#modules.delete(id);
    if (this.#helpers.length > 0) this.#changes.push([id, null]);
  }

  /** Makes so many threads ready to run every module that is loaded. @param {number} threads */
  async employ(threads) {
    if (this.#helpers.length !== threads - 1) {
      this.dismiss();
      this.#changes = [...this.#modules];
      this.#helpers = await Promise.all(Array.from({ length: threads - 1 }, Helper.start));
    } else if (this.#changes.length === 0) {
      return;
    } else {
      this.#offer(-1);
      await Promise.all(this.#helpers.map((helper) => helper.nextWord()));
      this.#offer(0);
    }
    const changes = this.#changes.splice(0);
    this.#helpers.forEach((helper, position) => helper.post({ memory: this.memory, thread: position + 1, changes }));
    await Promise.all(this.#helpers.map((helper) => helper.nextWord()));
  }

  dismiss() {
    for (const helper of this.#helpers.splice(0)) helper.end();
  }

  /** @param {number} chunks */
  #offer(chunks) {
    Atomics.store(this.#words, WORDS.LEFT, chunks);
    if (Atomics.load(this.#words, WORDS.SLEEPERS) > 0) Atomics.notify(this.#words, WORDS.LEFT);
  }

  /**
   * @param {number} module
   * @param {number} kernel A position among the module's.
   * @param {number[]} table
   * @param {number} items
   * @param {{ scratchAt: number, scratchBytes: number }} scratch
   */
  run(module, kernel, table, items, { scratchAt, scratchBytes }) {
    const words = this.#words;
    words.set(table, TABLE / 4);
    if (items < 2 || this.#helpers.length === 0) {
      /** @type {Kernel[]} */ (this.#kernels.get(module))[kernel](TABLE, scratchAt, 0, items);
      return;
    }
    const chunks = Math.min(items, (this.#helpers.length + 1) * CHUNKS_PER_THREAD);
    words.set([module, kernel, items, chunks, scratchAt, scratchBytes], WORDS.MODULE);
    words[WORDS.UNFINISHED] = chunks;
    this.#offer(chunks);
    takeChunks(words, this.#kernels, 0);
    // A page's own thread may not sleep.
    while (Atomics.load(words, WORDS.UNFINISHED) > 0);
    if (Atomics.exchange(words, WORDS.FAILED, 0)) throw new WebAssembly.RuntimeError("a kernel trapped");
  }
}
