// Runs a plan as WebAssembly.

import { MOST_THREADS, Machine, hasRelaxedSimd, hasSimd } from "./machine.mjs";
import { runRoutine } from "./routines.mjs";

/** @import { Description, Engine, Options, WasmPlan } from "./plan.d.ts" */

/** @type {(built: number, asked?: number) => number} */
function chooseThreads(built, asked) {
  const canShare = typeof SharedArrayBuffer === "function" && globalThis.crossOriginIsolated !== false;
  if (asked === undefined) return canShare ? Math.min(built, globalThis.navigator?.hardwareConcurrency ?? built, MOST_THREADS) : 1;
  if (!Number.isInteger(asked) || asked < 1 || asked > MOST_THREADS) {
    throw new RangeError(`threads must be a whole number from 1 to ${MOST_THREADS}`);
  }
  if (asked > 1 && !canShare) {
    throw new Error(
      "threads need a cross-origin isolated page: serve it with the headers " +
      "Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp",
    );
  }
  return asked;
}

/** @type {(description: Description, plan: WasmPlan, options: Options) => Promise<(code: Uint8Array) => Promise<Engine>>} */
export async function prepareEngine(description, plan, options) {
  if (!hasSimd()) throw new Error("the model needs WebAssembly with SIMD, which came in Chrome 91, Firefox 89, Safari 16.4 and Node 16.4");
  if (plan.isRelaxed && !hasRelaxedSimd()) {
    throw new Error("the model needs WebAssembly's relaxed SIMD, which came in Chrome 114 and Node 21; build it without +relaxed-simd");
  }
  const threads = chooseThreads(description.threads, options.threads);
  return async (code) => {
    const bytes = plan.scratchAt + threads * plan.scratchBytes;
    const machine = new Machine(bytes, bytes, threads > 1);
    const names = await machine.load(0, code);
    await machine.employ(threads).catch((error) => {
      machine.dismiss();
      throw error;
    });
    return engineOn(machine, plan, new Map(names.map((name, position) => [name, position])), threads);
  };
}

/** @type {(machine: Machine, plan: WasmPlan, kernels: Map<string, number>, threads: number) => Engine} */
function engineOn(machine, plan, kernels, threads) {
  const memory = new Uint8Array(machine.memory.buffer);
  return {
    name: "WebAssembly",
    threads,
    write: (place, bytes) => memory.set(bytes, place),
    read: async (place, bytes) => memory.slice(place, place + bytes).buffer,
    copy: (from, to, offset, bytes) => memory.copyWithin(to + offset, from, from + bytes),
    launch({ module, kernel, places }, [items], sizes) {
      const position = kernels.get(kernel);
      if (position === undefined) runRoutine(plan.routines[module], memory.buffer, places, sizes);
      else machine.run(0, position, places.concat(sizes), items, plan);
    },
    finish: async () => {},
    afterPreparing() {},
    dispose: () => machine.dismiss(),
  };
}
