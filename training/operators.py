"""Random operators in the forms that task dumps and people write, as `.tasks` text."""

import random

SIZES = [6, 9, 10, 13, 15, 19, 24, 30, 38, 52]
CHANNELS = [24, 32, 48, 64, 96, 128, 192, 256, 384, 512]
MOST_FLOPS = 3e8


def matmul(rng: random.Random) -> str:
    m, n, k = (rng.choice([72, 100, 160, 251, 320, 500, 640]) for _ in range(3))
    shape, read = rng.choice([(f"{k}, {n}", "k, j"), (f"{n}, {k}", "j, k")])
    return f"""
  input A: float32[{m}, {k}]
  {rng.choice(["input", "constant"])} B: float32[{shape}]
  output C[i: {m}, j: {n}] = sum(k: {k}; A[i, k] * B[{read}])"""


def batched_matmul(rng: random.Random) -> str:
    batch, m, k = rng.choice([4, 8, 10]), rng.choice([50, 96, 144]), rng.choice([32, 80, 112])
    return f"""
  input A: float32[{batch}, {m}, {k}]
  input B: float32[{batch}, {m}, {k}]
  output C[b: {batch}, i: {m}, j: {m}] = sum(k: {k}; A[b, i, k] * B[b, j, k])"""


def quantised_dense(rng: random.Random) -> str:
    m, n, k = rng.choice([1, 36, 144, 576]), rng.choice(CHANNELS), rng.choice(CHANNELS)
    return f"""
  input A: int8[{m}, {k}]
  constant B: int8[{n}, {k}]
  S[i: {m}, j: {n}] = sum(k: {k}; int32(A[i, k]) * int32(B[j, k]))
  output C[i: {m}, j: {n}] = int8(min(max(S[i, j] // 4096, -128), 127))"""


def convolution(rng: random.Random) -> str:
    out, c, f = rng.choice(SIZES), rng.choice(CHANNELS), rng.choice(CHANNELS)
    window, stride = rng.choice([1, 3, 3]), rng.choice([1, 1, 2])
    if 2 * (out * window) ** 2 * c * f > MOST_FLOPS:
        return convolution(rng)
    size, pad = out * stride, window // 2
    padded, axes = size + 2 * pad, f"n: 1, h: {out}, w: {out}, f: {f}"
    return f"""
  input X: float32[1, {size}, {size}, {c}]
  constant W: float32[{window}, {window}, {c}, {f}]
  input B: float32[{f}]
  P[n: 1, h: {padded}, w: {padded}, c: {c}] =
    if {pad} <= h < {size + pad} and {pad} <= w < {size + pad}
    then X[n, h - {pad}, w - {pad}, c] else 0
  S[{axes}] = sum(r: {window}, s: {window}, c: {c};
    P[n, h * {stride} + r, w * {stride} + s, c] * W[r, s, c, f])
  output Y[{axes}] = max(S[n, h, w, f] + B[f], 0)"""


def planar_convolution(rng: random.Random) -> str:
    out, c, f = rng.choice(SIZES[3:]), rng.choice(CHANNELS[:4]), rng.choice(CHANNELS[:4])
    return f"""
  input X: float32[{c}, {out + 2}, {out + 2}]
  constant W: float32[{f}, {c}, 3, 3]
  output Y[f: {f}, h: {out}, w: {out}] =
    sum(c: {c}, r: 3, s: 3; X[c, h + r, w + s] * W[f, c, r, s])"""


def row_statistics(rng: random.Random) -> str:
    rows, width = rng.choice([1, 30, 200]), rng.choice([90, 600, 3000])
    return f"""
  input X: float32[{rows}, {width}]
  S[i: {rows}] = sum(k: {width}; X[i, k] * X[i, k])
  output Y[i: {rows}, j: {width}] = X[i, j] / sqrt(S[i] + 0.001)"""


def operators(rng: random.Random) -> str:
    makers = [matmul, matmul, convolution, convolution, convolution]
    makers += rng.sample([batched_matmul, quantised_dense, planar_convolution, row_statistics], 3)
    return "".join(f"task {make.__name__}{make(rng)}\n\n" for make in makers)
