// Opens the model that the first line of stdin describes, and runs it once for each later line.

import { existsSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { ARRAY_TYPES } from "../../crates/toolchain/runtime/web/tensors.mjs";

/** @typedef {{ name: string, dtype: string, shape: number[], hex: string }} Input */
/** @typedef {{ module?: string, onnx?: string, threads?: number, inputs: Input[] }} Job */

// V8 starts with quickly compiled code, and replaces it as it runs.
const WARM_UP_MS = 4000;

/** @param {Input} input */
const dataOf = ({ dtype, hex }) => new ARRAY_TYPES[dtype](Uint8Array.from(Buffer.from(hex, "hex")).buffer);

/** @type {(job: Job) => Promise<() => Promise<unknown>>} */
async function open({ module, onnx = "", threads, inputs }) {
  if (module) {
    const model = await (await import(pathToFileURL(module).href)).create();
    const feed = Object.fromEntries(inputs.map((it) => [it.name, { data: dataOf(it), shape: it.shape }]));
    return () => model.run(feed);
  }
  const peer = "onnxruntime-web";
  const ort = await import(peer);
  if (threads) ort.env.wasm.numThreads = threads;
  const weights = `${onnx}.data`;
  const externalData = existsSync(weights) ? [{ path: basename(weights), data: readFileSync(weights) }] : undefined;
  const session = await ort.InferenceSession.create(readFileSync(onnx), { externalData });
  const feed = Object.fromEntries(inputs.map((it) => [it.name, new ort.Tensor(it.dtype, dataOf(it), it.shape)]));
  return () => session.run(feed);
}

let run;
for await (const line of createInterface({ input: process.stdin })) {
  if (!run) {
    run = await open(JSON.parse(line));
    for (const start = performance.now(); performance.now() - start < WARM_UP_MS;) await run();
  }
  await run();
  console.log();
}
process.exit();
