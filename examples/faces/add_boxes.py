"""Adds decoding and suppression to the face detector YuNet: add_boxes.py YUNET.onnx OUT.onnx

The result takes an image of any size, and gives the boxes and scores of its faces.
"""

import sys

import onnx

STRIDES = [8, 16, 32]
# Each cell of a grid predicts a box's centre, from the cell's corner, and its size, in cells.
LEVEL = """
    stride{s} = Constant<value = int64 {{{s}}}>()
    columns{s} = Div(width, stride{s})
    shape{s} = Shape(cls_{s})
    count{s} = Gather(shape{s}, one)
    numbers{s} = Range(zero, count{s}, one)
    cells{s} = Unsqueeze<axes = [1]>(numbers{s})
    x{s} = Mod(cells{s}, columns{s})
    y{s} = Div(cells{s}, columns{s})
    places{s} = Concat<axis = 1>(x{s}, y{s})
    corners{s} = Cast<to = 1>(places{s})
    offsets{s}, logs{s} = Split<axis = 2>(bbox_{s})
    centres{s} = Add(corners{s}, offsets{s})
    sizes{s} = Exp(logs{s})
    in_cells{s} = Concat<axis = 2>(centres{s}, sizes{s})
    pixels{s} = Cast<to = 1>(stride{s})
    boxes{s} = Mul(in_cells{s}, pixels{s})
    scores{s} = Mul(cls_{s}, obj_{s})
"""
BOXES = f"""boxes () => (float[faces, 4] boxes, float[faces] scores) {{
    zero = Constant<value = int64 {{0}}>()
    one = Constant<value = int64 {{1}}>()
    two = Constant<value = int64 {{2}}>()
    three = Constant<value = int64 {{3}}>()
    image_shape = Shape(input)
    width = Gather(image_shape, three)
    {"".join(LEVEL.format(s=stride) for stride in STRIDES)}
    all_boxes = Concat<axis = 1>(boxes8, boxes16, boxes32)
    squares = Concat<axis = 1>(scores8, scores16, scores32)
    by_cell = Sqrt(squares)
    all_scores = Transpose<perm = [0, 2, 1]>(by_cell)
    most = Constant<value = int64[1] {{100}}>()
    overlap = Constant<value = float[1] {{0.3}}>()
    least = Constant<value = float[1] {{0.6}}>()
    found = NonMaxSuppression<center_point_box = 1>(all_boxes, all_scores, most, overlap, least)
    kept = Gather<axis = 1>(found, two)
    box_rows = Squeeze<axes = [0]>(all_boxes)
    boxes = Gather(box_rows, kept)
    scores = GatherND(all_scores, found)
}}"""

if __name__ == "__main__":
    model, boxes = onnx.load(sys.argv[1]), onnx.parser.parse_graph(BOXES)
    model.graph.node.extend(boxes.node)
    del model.graph.output[:]
    model.graph.output.extend(boxes.output)
    onnx.save(model, sys.argv[2])
