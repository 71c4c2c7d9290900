// The steps of a network that are no tensor expression, on WebAssembly's memory.

import { ARRAY_TYPES, valueOf } from "./tensors.mjs";

/** @import { Routine } from "./plan.d.ts" */

/**
 * The elements of 64 bits are BigInts. They take the same operators as numbers, and wrap when stored.
 * @typedef {{ [index: number]: number }} Numbers
 * @typedef {{ routine: Routine, shape: number[], sizes: number[], view: (position: number, dtype?: string) => Numbers }} Job
 */

/**
 * For each run, `work` is told where it starts in a tensor whose runs have some length.
 * @type {(shape: number[], work: (start: (length: number) => number) => void) => void}
 */
function forEachRun([outer, , inner], work) {
  for (let run = 0; run < outer * inner; run++) work((length) => Math.floor(run / inner) * length * inner + (run % inner));
}

/** @type {(a: number, b: number) => boolean} */
const isAbove = (a, b) => a > b || (Number.isNaN(a) && !Number.isNaN(b));

/** @type {Record<string, (old: number, update: number, isWord: boolean) => number>} */
const JOINS = {
  sum: (old, update) => old + update,
  product: (old, update, isWord) => (isWord ? Math.imul(old, update) : old * update),
  max: (old, update) => (isAbove(update, old) ? update : old),
  min: (old, update) => (update < old || Number.isNaN(update) ? update : old),
};

/** @type {Record<string, (job: Job) => void>} */
const ROUTINES = {
  top_k({ routine, shape, sizes: [count], view }) {
    const [x, result, [, length, inner]] = [view(0), view(1, "int32"), shape];
    forEachRun(shape, (start) => {
      const [from, to] = [start(length), start(count)];
      /** @type {(a: number, b: number) => boolean} */
      const beats = (a, b) => isAbove(x[from + (routine.largest ? a : b) * inner], x[from + (routine.largest ? b : a) * inner]);
      /** Sorting is stable, so of equal elements the first stays first. @type {(positions: number[]) => number[]} */
      const best = (positions) => positions.sort((a, b) => Number(beats(b, a)) - Number(beats(a, b))).slice(0, count);
      /** @type {number[]} */
      let kept = [];
      for (let i = 0, worst = -1; i < length && count > 0; i++) {
        if (worst >= 0 && !beats(i, worst)) continue;
        if (kept.push(i) === 2 * count) worst = (kept = best(kept))[count - 1];
      }
      best(kept).forEach((position, rank) => (result[to + rank * inner] = position));
    });
  },

  cumulative_sum({ routine: { dtype, exclusive, reverse }, shape, view }) {
    const [x, sums, [, length, inner]] = [view(0), view(1), shape];
    const [step, zero] = [reverse ? -inner : inner, new ARRAY_TYPES[dtype](new ArrayBuffer(8))[0]];
    forEachRun(shape, (start) => {
      let at = start(length) + (reverse ? (length - 1) * inner : 0);
      if (length > 0) sums[at] = exclusive ? /** @type {number} */ (zero) : x[at];
      for (let i = 1; i < length; i++, at += step) sums[at + step] = sums[at] + x[exclusive ? at : at + step];
    });
  },

  clamp_indices({ routine, shape: [outer, length, inner], sizes: extents, view }) {
    const [given, clamped, tallies] = [view(0), view(1), view(2, "uint32")];
    const asElement = /** @type {(value: number) => number} */ (routine.dtype.endsWith("64") ? BigInt : Number);
    tallies[0] = 0;
    for (let i = 0; i < outer * length * inner; i++) {
      const [index, extent] = [Number(given[i]), extents[i % length]];
      const isOutside = index < -extent || index >= extent;
      clamped[i] = isOutside ? asElement(index < 0 ? 0 : extent - 1) : given[i];
      tallies[0] += Number(isOutside);
    }
  },

  non_zero({ shape: [, length], view }) {
    const [holds, found] = [view(0), view(1, "int32")];
    found[0] = 0;
    for (let i = 0; i < length; i++) if (holds[i]) found[++found[0]] = i;
  },

  scatter({ routine: { dtype, join }, shape: [, length], sizes: [count], view }) {
    const [x, positions, updates, result] = [view(0), view(1, "int32"), view(2), view(3)];
    for (let i = 0; i < length; i++) result[i] = x[i];
    for (let i = 0; i < count; i++) {
      const at = positions[i];
      if (at >= 0 && at < length) result[at] = join ? JOINS[join](result[at], updates[i], dtype.endsWith("int32")) : updates[i];
    }
  },

  non_max_suppression({ shape: [runs, length], view }) {
    const [mayKeep, corners, limits, isKept] = [view(0), view(1, "float32"), view(2, "float32"), view(3)];
    const { fround, min, max } = Math;
    /** @type {(top: number, left: number, bottom: number, right: number) => number} */
    const area = (top, left, bottom, right) => fround(fround(bottom - top) * fround(right - left));
    for (let run = 0; run < runs; run++) {
      /** @type {number[][]} */
      const kept = [];
      for (let box = run * length; box < (run + 1) * length; box++) {
        isKept[box] = 0;
        if (!mayKeep[box] || !(kept.length < limits[0])) continue;
        const [t, l, b, r] = [0, 1, 2, 3].map((row) => corners[box + (3 * run + row) * length]);
        const overlaps = kept.some(([top, left, bottom, right]) => {
          if (!(min(b, bottom) > max(t, top) && min(r, right) > max(l, left))) return false;
          const both = area(max(t, top), max(l, left), min(b, bottom), min(r, right));
          return fround(both / fround(fround(area(top, left, bottom, right) + area(t, l, b, r)) - both)) > limits[1];
        });
        if (!overlaps) isKept[box] = Number(kept.push([t, l, b, r]) > 0);
      }
    }
  },
};

/** @type {(routine: Routine, memory: ArrayBufferLike, places: number[], symbols: number[]) => void} */
export function runRoutine(routine, memory, places, symbols) {
  const [shape, sizes] = [routine.shape, routine.sizes ?? []].map((all) => all.map((size) => valueOf(size, symbols)));
  /** @type {Job["view"]} */
  const view = (position, dtype = routine.dtype) => /** @type {Numbers} */ (new ARRAY_TYPES[dtype](memory, places[position]));
  ROUTINES[routine.name]({ routine, shape, sizes, view });
}
