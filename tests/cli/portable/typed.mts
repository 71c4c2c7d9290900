import { create } from "./hostile.mjs";

const model = await create({ threads: 1 });
const data = new Float32Array(6);
const outputs = await model.run({ ["__proto__"]: { data, shape: [2, 3] }, bias: data });
export const total: Float32Array = outputs.then;
export const shape: number[] = model.shapes.then;
// @ts-expect-error An input is missing.
await model.run({ ["__proto__"]: data });
// @ts-expect-error The type is wrong.
await model.run({ ["__proto__"]: data, bias: new Int32Array(3) });
