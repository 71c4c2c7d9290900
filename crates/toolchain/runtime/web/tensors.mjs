// Typed arrays as tensors: their types, their shapes, and the sizes that those give.

/** @import { Elements, Entry, Given, Placed, Port, Size } from "./plan.d.ts" */

/** @typedef {{ new (buffer: ArrayBufferLike, at?: number, length?: number): Elements, name: string, BYTES_PER_ELEMENT: number }} ArrayType */

/**
 * Halves are their bits, and numbers of four bits lie two to a byte.
 * @type {Record<string, ArrayType>}
 */
export const ARRAY_TYPES = {
  bool: Uint8Array, int4: Uint8Array, uint4: Uint8Array, int8: Int8Array, uint8: Uint8Array,
  int16: Int16Array, uint16: Uint16Array, float16: Uint16Array, bfloat16: Uint16Array,
  int32: Int32Array, uint32: Uint32Array, float32: Float32Array,
  int64: BigInt64Array, uint64: BigUint64Array, float64: Float64Array,
};

/** @type {Record<string, string>} */
const OTHER_ARRAY_TYPES = { uint8: "Uint8ClampedArray", float16: "Float16Array" };

/** @type {Record<string, (a: number, b: number) => number>} */
const OPERATORS = {
  "+": (a, b) => a + b, "-": (a, b) => a - b, "*": (a, b) => a * b,
  "/": (a, b) => Math.floor(a / b), min: Math.min, max: Math.max,
};

/** @type {(size: Size, symbols: number[]) => number} */
export function valueOf(size, symbols) {
  if (typeof size === "number") return size;
  if (!Array.isArray(size)) return symbols[size.symbol];
  return OPERATORS[size[0]](valueOf(size[1], symbols), valueOf(size[2], symbols));
}

/** @type {(shape: number[]) => number} */
const volume = (shape) => shape.reduce((product, extent) => product * extent, 1);

/** @type {(port: Port, shape: number[]) => number} */
export function lengthOf(port, shape) {
  return port.dtype.endsWith("int4") ? Math.ceil(volume(shape) / 2) : volume(shape);
}

/** @type {(size: Size) => number | undefined} */
const symbolOf = (size) => (typeof size === "object" && "symbol" in size ? size.symbol : undefined);

/** @typedef {{ label: string, port: Port, placed: Placed, data: Elements, shape?: number[] }} Argument */

/** @type {(role: string, given: Given, ports: Port[], placed: Placed[]) => Argument[]} */
function findArguments(role, given, ports, placed) {
  const names = ports.map((port) => port.name);
  const listed = () => `the ${role}s are ${JSON.stringify(names)}`;
  if (typeof given !== "object" || given === null || ArrayBuffer.isView(given) || Array.isArray(given)) {
    throw new TypeError(`give an object with an array for each name; ${listed()}`);
  }
  const unknown = Object.keys(given).find((name) => !names.includes(name));
  if (unknown !== undefined) throw new TypeError(`there is no ${role} ${JSON.stringify(unknown)}; ${listed()}`);
  return ports.map((port, position) => {
    const label = `${role} ${JSON.stringify(port.name)}`;
    const value = Object.hasOwn(given, port.name) ? given[port.name] : undefined;
    if (value === undefined || value === null) throw new TypeError(`${label} is missing`);
    const { data, shape } = ArrayBuffer.isView(value) ? { data: value, shape: undefined } : value;
    const [type, wanted] = [data?.[Symbol.toStringTag], ARRAY_TYPES[port.dtype].name];
    if (type === undefined || (type !== wanted && type !== OTHER_ARRAY_TYPES[port.dtype])) {
      throw new TypeError(`${label} must be a ${wanted}, or {data, shape} with one`);
    }
    return { label, port, placed: placed[position], data, shape };
  });
}

/**
 * A bare array's length decides the one extent that no other input has given.
 * @type {(argument: Argument, found: Map<number, number>) => number[]}
 */
function inferShape({ label, placed, data }, found) {
  const known = placed.shape.map((size) => (typeof size === "number" ? size : found.get(symbolOf(size) ?? -1)));
  if (known.filter((extent) => extent === undefined).length > 1) {
    throw new TypeError(`several extents of ${label} vary, so give it as {data, shape}`);
  }
  const rest = volume(known.map((extent) => extent ?? 1));
  return known.map((extent) => extent ?? Math.floor(data.length / Math.max(rest, 1)));
}

/**
 * Checks the arrays against their ports. Returns each one's place and bytes, and the symbols that they set.
 * @param {string} role
 * @param {Given} given
 * @param {Port[]} ports
 * @param {Placed[]} placed
 * @param {Entry["symbols"]} symbols
 */
export function takeArguments(role, given, ports, placed, symbols) {
  const all = findArguments(role, given, ports, placed);
  /** @type {Map<number, number>} */
  const found = new Map();
  /** @type {(argument: Argument) => number} */
  const doubt = (it) => (it.shape ? 0 : it.placed.shape.filter((size) => typeof size !== "number").length);
  for (const argument of all.sort((a, b) => doubt(a) - doubt(b))) {
    const { label, port, placed: { shape: sizes }, data } = argument;
    const shape = argument.shape ?? inferShape(argument, found);
    if (!Array.isArray(shape) || shape.length !== sizes.length || !shape.every(Number.isInteger)) {
      throw new TypeError(`the shape of ${label} must be an array of ${sizes.length} whole numbers`);
    }
    shape.forEach((extent, axis) => {
      const symbol = symbolOf(sizes[axis]);
      const settled = symbol === undefined ? valueOf(sizes[axis], []) : found.get(symbol);
      const { low, high } = settled === undefined ? symbols[symbol ?? 0] : { low: settled, high: settled };
      if (extent < low || extent > high) {
        const range = low === high ? low : `from ${low} to ${high}`;
        throw new RangeError(`axis ${axis} of ${label} is ${extent}, but must be ${range}`);
      }
      if (symbol !== undefined) found.set(symbol, extent);
    });
    if (data.length !== lengthOf(port, shape)) {
      throw new RangeError(`${label} has ${data.length} elements, but [${shape.join(", ")}] takes ${lengthOf(port, shape)}`);
    }
  }
  const arrays = all.map(({ placed: { place }, data }) => (
    { place, bytes: new Uint8Array(data.buffer, data.byteOffset, data.byteLength) }
  ));
  return { arrays, found };
}
