// The C library's functions that kernels call.

/**
 * A worker gets this function as text, so it uses nothing outside itself.
 * @returns {Record<string, (x: number, y: number) => number>}
 */
export function mathFunctions() {
  /** @type {(x: number) => number} */
  function erf(x) {
    const [magnitude, scale] = [Math.min(Math.abs(x), 6), 1 / Math.sqrt(Math.PI)];
    const square = magnitude * magnitude;
    // A series near zero, and beyond that the continued fraction of 1 - erf.
    let nested = magnitude;
    for (let n = 120; n > 0; n--) {
      nested = magnitude < 1.5 ? magnitude + (2 * square * nested) / (2 * n + 1) : magnitude + n / 2 / nested;
    }
    const weight = scale * Math.exp(-square);
    return Math.sign(x) * (magnitude < 1.5 ? 2 * weight * nested : 1 - weight / nested);
  }
  const { acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, exp, log, sin, sinh, tan, tanh } = Math;
  return {
    acos, acosh, asin, asinh, atan, atan2, atanh, cos, cosh, erf, exp, log, sin, sinh, tan, tanh,
    fmod: (x, y) => x % y,
    pow: (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y),
    round: (x) => Math.sign(x) * Math.round(Math.abs(x)),
  };
}
