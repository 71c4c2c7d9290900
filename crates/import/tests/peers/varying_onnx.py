"""ONNX models with varying shapes, branches, loops and state, each with a stream of calls."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import numpy_helper
from onnx_cases import session
from streams import RESET, Refused

RNG = np.random.default_rng(0)


def x(*shape):
    return np.asarray(RNG.standard_normal(shape), np.float32)


def i(values):
    return np.asarray(values, np.int64)


@dataclass
class Case:
    text: str
    flags: str
    calls: list
    weights: dict = field(default_factory=dict)
    # For the runtime: each output that is fed back, with its input and that input's first value.
    state: dict = field(default_factory=dict)
    suffix = "onnx"

    def content(self):
        model = onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> g {self.text}')
        model.graph.initializer.extend(
            numpy_helper.from_array(v, k) for k, v in self.weights.items()
        )
        return model.SerializeToString()

    def peer(self):
        runtime, kept = session(self.content()), dict(self.state.values())
        inputs = [port.name for port in runtime.get_inputs()]

        def run(feed):
            arrays = runtime.run(None, {name: (feed | kept)[name] for name in inputs})
            outputs = dict(zip([it.name for it in runtime.get_outputs()], arrays, strict=True))
            kept.update({name: outputs[output] for output, (name, _) in self.state.items()})
            return outputs

        return run


def ranges():
    text = """(float[b, n, 24] x, float[b, n] mask) => (float[b, n, 40] y, float[b, 24] mean) {
        h = MatMul(x, w)  y = Softmax<axis = 1>(h)
        m = Unsqueeze(mask, last)  kept = Mul(x, m)  mean = ReduceMean<keepdims = 0>(kept, one)
    }"""

    def feed(b, n, masked=None):
        return {"x": x(b, n, 24), "mask": x(b, masked or n)}

    calls = [feed(b, n) for b, n in [(1, 1), (4, 70), (2, 8), (1, 17), (3, 43)]]
    calls[2:2] = [
        Refused(feed(5, 3), "axis 0 of input `x` is 5, but must be from 1 to 4"),
        Refused(feed(1, 0), "axis 1 of input `x` is 0"),
        Refused(feed(1, 3, 4), "axis 1 of input `mask` is 4, but an earlier one has `n` as 3"),
        Refused(feed(1, 3) | {"x": x(1, 3, 25)}, "axis 2 of input `x` is 25, but must be 24"),
    ]
    weights = {"w": x(24, 40), "one": i([1]), "last": i([2])}
    return Case(text, "--dims b=1..4,n=1..70", calls, weights)


def images():
    text = """(float[1, 3, h, w] x) => (float[] y, float[] z, int64[] at, float[] folded) {
        c = Conv<pads = [1, 1, 1, 1]>(x, w1)  r = Relu(c)
        p, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
        d = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(r, w2)
        u = Resize<mode = "linear">(d, "", twice)  y = ConvTranspose<strides = [2, 2]>(p, w2)
        z = GlobalAveragePool(u)  folded = SpaceToDepth<blocksize = 2>(r)
    }"""
    calls = [{"x": x(1, 3, h, w)} for h, w in [(4, 4), (30, 18), (8, 26)]]
    calls.insert(1, Refused({"x": x(1, 3, 5, 4)}, "cannot reshape"))
    weights = {"w1": x(8, 3, 3, 3), "w2": x(8, 8, 3, 3), "twice": np.float32([1, 1, 2, 2])}
    return Case(text, "--input-shapes x:[1,3,4..30,4..30]", calls, weights)


def cache():
    text = """(float[1, 2, n, 8] q, float[1, 2, p, 8] past_k, float[1, 2, p, 8] past_v)
        => (float[1, 2, n, 8] y, float[] new_k, float[] new_v) {
        k = MatMul(q, w)  v = Tanh(q)
        y, new_k, new_v = Attention<is_causal = 1>(q, k, v, "", past_k, past_v)
    }"""
    calls = [{"q": x(1, 2, n, 8)} for n in [5, 1, 1, 2, 3, 8, 8, 4]]
    calls[6:6] = [Refused({"q": x(1, 2, 1, 8)}, "is full"), RESET]
    calls.insert(4, Refused({"q": x(1, 2, 9, 8)}, "must be from 1 to 8"))
    state = {f"new_{kind}": (f"past_{kind}", x(1, 2, 0, 8)) for kind in "kv"}
    return Case(text, "--dims n=1..8,p=0..12 --state new_*=past_*", calls, {"w": x(8, 8)}, state)


def recurrence():
    text = """(float[t, b, 5] x, int32[b] lengths) => (float[] y, float[] h, float[] c, float[] g) {
        y, h, c = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r, "", lengths)
        g = GRU<hidden_size = 4>(x, gw, gr, "", lengths)
    }"""
    sizes = [(1, [1]), (9, [9, 2, 5]), (4, [3, 4])]
    calls = [{"x": x(t, len(each), 5), "lengths": np.int32(each)} for t, each in sizes]
    weights = {"w": x(2, 16, 5), "r": x(2, 16, 4), "gw": x(1, 12, 5), "gr": x(1, 12, 4)}
    return Case(text, "--dims t=1..9,b=1..3", calls, weights)


def long_recurrence():
    text = """(float[4100, 1, 2] x) => (float[] h) { y, h = RNN<hidden_size = 3>(x, w, r) }"""
    return Case(text, "", [{"x": x(4100, 1, 2)}], {"w": x(1, 3, 2), "r": x(1, 3, 3) / 4})


def fed_back():
    text = """(float[1, 1, 5] x, float[1, 1, 4] h, float gain) => (float[] y, float[1, 1, 4] next) {
        all, next = GRU<hidden_size = 4>(x, w, r, "", "", h)  y = Mul(all, gain)
    }"""
    calls = [{"x": x(1, 1, 5), "gain": np.array(2.5, np.float32)} for _ in range(5)]
    calls.insert(3, RESET)
    state, weights = {"next": ("h", x(1, 1, 4) * 0)}, {"w": x(1, 12, 5), "r": x(1, 12, 4)}
    return Case(text, "--state next=h --input-values gain=2.5", calls, weights, state)


def branches():
    text = """(float[n] x) => (float[] y) {
        total = ReduceSum<keepdims = 0>(x)  positive = Greater(total, zero)
        y = If<then_branch = a () => (float[] both) { both = Concat<axis = 0>(x, x) },
               else_branch = b () => (float[] inner) {
                   low = Less(total, minus)
                   inner = If<then_branch = c () => (float[] e) { e = Exp(x) },
                              else_branch = d () => (float[] f) { f = Identity(three) }>(low)
               }>(positive)
    }"""
    calls = [{"x": np.float32(each)} for each in [[1, 2], [-9, 1, 2, 3, -4], [-1], [3] * 9]]
    weights = {"zero": x() * 0, "minus": x() * 0 - 2, "three": x(3)}
    return Case(text, "--dims n=1..9", calls, {k: np.asarray(v) for k, v in weights.items()})


def loops():
    text = """(float[3] x, int64 count, float most) => (float[3] last, float[] all, float[] grown) {
        last, grown, all = Loop<body = b (int64 turn, bool on, float[3] v, float[m] g)
            => (bool next_on, float[3] next, float[] longer, float[3] each) {
            t = Cast<to = 1>(turn)  size = Abs(v)  next = Add(size, t)  each = Mul(next, x)
            longer = Concat<axis = 0>(g, size)
            top = ReduceMax<keepdims = 0>(next)  next_on = Less(top, most)
        }>(count, yes, x, x)
    }"""

    def feed(count, most):
        return {"x": x(3), "count": i(count), "most": np.array(most, np.float32)}

    calls = [
        feed(4, 1e9),
        Refused(feed(50, 1e9), "must be from 0 to 30"),
        feed(1000, 7),
        feed(1, 0),
    ]
    return Case(text, "--max-extent 30", calls, {"yes": np.array(True)})


def endless():
    text = """(float x) => (float y) {
        y = Loop<body = b (int64 turn, bool on, float v) => (bool next_on, float next) {
            next = Add(v, v)  next_on = Less(next, hundred)
        }>("", yes, x)
    }"""
    calls = [{"x": np.array(start, np.float32)} for start in [1, 0, 0.1]]
    calls[1] = Refused(calls[1], "past its limit of 40 turns")
    weights = {"yes": np.array(True), "hundred": np.array(100, np.float32)}
    return Case(text, "--max-extent 40", calls, weights)


def scans():
    text = """(float[n, 4] x) => (float[4] total, float[] sums, float[] doubled) {
        total, sums = Scan<num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float[4] s, float[4] row) => (float[4] next, float[4] each) {
                next = Add(s, row)  each = Identity(next)
            }>(start, x)
        none = SequenceEmpty()  count = Shape<end = 1>(x)  turns = Squeeze(count)
        list = Loop<body = c (int64 t, bool on, seq(float[4]) l) => (bool o, seq(float[4]) more) {
            o = Identity(on)  picked = Gather(x, t)  twice = Add(picked, picked)
            more = SequenceInsert(l, twice)
        }>(turns, yes, none)
        doubled = ConcatFromSequence<axis = 0, new_axis = 1>(list)
    }"""
    weights = {"start": x(4), "yes": np.array(True)}
    return Case(text, "--dims n=1..7", [{"x": x(n, 4)} for n in [1, 7, 3]], weights)


def selection():
    text = """(float[n, 3] x, int64[1] k, int64[m] ids)
        => (int64[] where, float[] rows, float[] top, int64[] at, int64[] u, int64[] counts,
            float[] added) {
        is_high = Greater(x, half)  where = NonZero(is_high)
        first = Gather<axis = 1>(is_high, zero)  rows = Compress<axis = 0>(x, first)
        top, at = TopK<axis = 0>(x, k)
        u, firsts, inverse, counts = Unique(ids)
        places = Unsqueeze(ids, one)  updates = Gather(x, ids)
        added = ScatterND<reduction = "add">(x, places, updates)
    }"""

    def feed(n, k, ids, shift=0):
        return {"x": x(n, 3) + np.float32(shift), "k": i([k]), "ids": i(ids)}

    calls = [feed(9, 4, [3, 8, 3, 0]), feed(1, 1, [0], -9), feed(40, 40, [39, 2] * 3, 9)]
    calls.insert(1, Refused(feed(3, 4, [0]), "`top`"))
    weights = {"half": np.array(0.5, np.float32), "zero": i(0), "one": i([1])}
    return Case(text, "--dims n=1..40,m=1..6", calls, weights)


def bounded():
    text = """(int64 n) => (float[] y) { all = Range(zero, n, one)  y = Cast<to = 1>(all) }"""
    calls = [{"n": i(n)} for n in [3, 0, 21, 1 << 40, 20]]
    calls[2:4] = [Refused(call, "must be from 0 to 20") for call in calls[2:4]]
    return Case(text, "--max-extent 20", calls, {"zero": i(0), "one": i(1)})


def suppression():
    text = """(float[1, n, 4] boxes, float[1, 2, n] scores) => (int64[] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""

    def feed(n, spread, shift=0):
        corners = x(1, n, 2) * np.float32(spread)
        boxes = np.concatenate([corners, corners + np.abs(x(1, n, 2)) + 1], 2)
        return {"boxes": boxes, "scores": x(1, 2, n) + np.float32(shift)}

    calls = [feed(1, 1, 5), feed(150, 1), feed(20, 1, -9), feed(150, 60, 5), feed(77, 8)]
    weights = {"most": i([140]), "overlap": np.float32([0.1]), "least": np.float32([0])}
    return Case(text, "--dims n=1..150", calls, weights)


def cut():
    text = """(float[2, 2] x) => (float[] y, float[] b, float[] a) {
        a = Relu(x)  b = Sigmoid(a)  y = Det(b)
    }"""
    calls = [{"x": (array := np.abs(x(2, 2))), "a": array}]
    return Case(text, "--model-inputs a --model-outputs b", calls)


CASES = [ranges, images, cache, recurrence, long_recurrence, fed_back, branches, loops, endless]
CASES += [scans, selection, bounded, suppression, cut]
