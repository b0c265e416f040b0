"""Small ONNX models whose right answers are plain from their inputs."""

import onnx
import onnx.parser

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'


def save_model(path, graph):
    """`graph` is in ONNX's text syntax."""
    onnx.save(onnx.parser.parse_model(_HEADER + graph), path)
    return path


def bright_box_detector(path, batch="batch"):
    """In YOLOv8's form: eight times the box around whatever is bright, as its only class."""
    middles = ", ".join(str(index + 0.5) for index in range(128))
    return save_model(
        path,
        f"""bright (float[{batch}, 3, 128, 128] x) => (float[{batch}, 5, 8] y)
        <float[128] middles = {{{middles}}}, int64[1] last = {{2}}, int64[3] eight = {{1, 1, 8}}> {{
            grey = ReduceMax<axes = [1]>(x)
            bright = Round(grey)
            columns = ReduceMax<axes = [2], keepdims = 0>(bright)
            rows = ReduceMax<axes = [3], keepdims = 0>(bright)
            both = Concat<axis = 1>(columns, rows)
            size = ReduceSum(both, last)
            places = Mul(both, middles)
            sums = ReduceSum(places, last)
            centre = Div(sums, size)
            score = ReduceMax<axes = [2]>(rows)
            box = Concat<axis = 1>(centre, size, score)
            y = Tile(box, eight)
        }}""",
    )


def strongest_channel_classifier(path):
    """Class 0 is red, 1 green and 2 blue."""
    return save_model(
        path,
        """channel (uint8[1, 8, 8, 3] x) => (float[1, 3] y) {
            real = Cast<to = 1>(x)
            y = ReduceMean<axes = [1, 2], keepdims = 0>(real)
        }""",
    )
