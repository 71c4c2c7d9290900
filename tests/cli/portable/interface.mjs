import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import * as gpu from "./gpu.mjs";
import * as hostile from "./hostile.mjs";
import * as relaxed from "./relaxed.mjs";
import * as two from "./two.mjs";

const [x, y, total] = JSON.parse(readFileSync("names.json"));
const floats = (length, start = 0) => Float32Array.from({ length }, (_, i) => start + i);
assert.ok(WebAssembly.validate(readFileSync("hostile.wasm")));

const model = await hostile.create();
const bias = floats(3, 10);
const outputs = await model.run({ [x]: floats(6, 1), bias });
assert.deepEqual([[...outputs[y]], [...outputs[total]], model.shapes[y]], [[-1, -2, -3, -4, -5, -6], [11, 13, 15, 14, 16, 18], [2, 3]]);
for (const [inputs, words] of [
  [{ bias }, /input "__proto__" is missing/],
  [{ [x]: floats(6), bias, Bias: bias }, /no input "Bias"; the inputs are \["__proto__","bias"\]/],
  [{ [x]: floats(6), bias: [1, 2, 3] }, /must be a Float32Array/],
  [{ [x]: floats(7), bias }, /has 7 elements/],
  [{ [x]: floats(30), bias }, /axis 0 .* is 10, but must be from 1 to 9/],
  [{ [x]: { data: floats(6), shape: [3, 2] }, bias }, /"bias" has 3 elements/],
  [{ [x]: { data: floats(6), shape: [6] }, bias }, /array of 2 whole numbers/],
  [floats(6), /give an object/],
]) await assert.rejects(model.run(inputs), words);

// Runs take turns, and each has outputs of its own.
const turns = await Promise.all([1, 2].map((start) => model.run({ [x]: floats(3, start), bias })));
assert.deepEqual(turns.map((it) => it[y][0]), [-1, -2]);
await model.dispose();
await assert.rejects(model.run({}), /disposed/);

const constants = { W: new Float32Array(19 * 37).fill(2) };
for (const threads of [undefined, 1, 3]) {
  const dense = await two.create({ task: 0, threads, constants, source: readFileSync("two.wasm") });
  assert.equal(dense.threads, threads ?? dense.threads);
  assert.deepEqual((await dense.run({ X: new Float32Array(5 * 37).fill(1) })).Y, new Float32Array(5 * 19).fill(74));
}
for (const [options, words] of [
  [{}, /task, which is one of 0, 1/],
  [{ task: 0 }, /constant "W" is missing/],
  [{ task: 1, threads: 0 }, /from 1 to 64/],
  [{ task: 1, thread: 2 }, /no option thread/],
  [{ task: 1, source: "./absent.wasm" }, /cannot read .*absent.wasm/],
  [{ task: 1, source: "./relaxed.wasm" }, /another build/],
  [{ task: 1, source: readFileSync("two.wasm").subarray(0, 99) }, /cut short/],
]) await assert.rejects(two.create(options), words);

await assert.rejects(gpu.create({ task: 1 }), /no WebGPU here.*--target wasm/);
// An engine that knows no instruction which starts with these bytes.
const { validate } = WebAssembly;
const forget = (...opcode) => (WebAssembly.validate = (bytes) => !Buffer.from(bytes).includes(Buffer.from(opcode)) && validate(bytes));
forget(0xfd, 0x85, 0x02);
await assert.rejects(relaxed.create({ task: 1 }), /needs WebAssembly's relaxed SIMD/);
await two.create({ task: 1 });
forget(0xfd);
await assert.rejects(two.create({ task: 1 }), /needs WebAssembly with SIMD/);
