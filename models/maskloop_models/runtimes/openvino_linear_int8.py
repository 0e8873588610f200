"""Quantising a transformer's linear layers to int8, for inputs that may be unlike the examples.

NNCF fits each range to its examples, and so clips the channels that they happen not to excite. The layers
become 1x1 convolutions, since on a CPU without VNNI OpenVINO's int8 matrix products are slower than float32.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from maskloop_models.runtimes.openvino_setup import CORE, cpu_config, native_precision, openvino

_HEADROOM = 0.5  # of the widest channel's reach from its mean, added to every channel's
_STEPS, _LARGEST_WEIGHT = 255, 127

_ops = openvino.opset13


def quantise_linear_layers(source: Path, target: Path, examples: Sequence[np.ndarray]) -> None:
    """Each layer must take three axes and have a bias. Attention and norms keep their precision."""
    model = CORE.read_model(source)
    readers = defaultdict(list)
    for node in model.get_ordered_ops():
        if node.get_type_name() == "MatMul" and node.input_value(1).get_node().get_type_name() == "Constant":
            readers[node.input_value(0)].append(node)
    for (value, layers), seen in zip(readers.items(), _observe(model, list(readers), examples), strict=True):
        mean = seen[:, 1].mean(axis=0)
        reaches = mean - seen[:, 0].min(axis=0), seen[:, 2].max(axis=0) - mean
        below, above = (reach + _HEADROOM * reach.max() for reach in reaches)
        limits = (mean - below, mean + above, 0, _STEPS)
        steps = _ops.fake_quantize(value, *(_constant(np.reshape(x, (1, 1, -1))) for x in limits), _STEPS + 1)
        image = _ops.transpose(_ops.reshape(steps, [1, *value.get_shape()], False), [0, 3, 1, 2])
        for layer in layers:
            _replace(layer, image, (below + above) / _STEPS, mean, below)
    openvino.save_model(model, target, compress_to_fp16=False)


def _observe(
    model: openvino.Model, values: Sequence[openvino.Output], examples: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """Return (examples, 3, channels) for each value: its least, its mean and its greatest."""
    summaries = []
    for value in values:
        rows = _ops.reshape(value, [-1, value.get_shape()[-1]], special_zero=False)
        parts = [reduce(rows, [0], True) for reduce in (_ops.reduce_min, _ops.reduce_mean, _ops.reduce_max)]
        summaries.append(_ops.concat(parts, 0).output(0))
    probe = openvino.Model(summaries, model.get_parameters()).clone()
    compiled = CORE.compile_model(probe, "CPU", cpu_config(native_precision(), None))
    return [np.stack(seen) for seen in zip(*(compiled([each]).to_tuple() for each in examples), strict=True)]


def _replace(
    layer: openvino.Node, image: openvino.Node, step: np.ndarray, mean: np.ndarray, below: np.ndarray
) -> None:
    """Read an image of steps, which count from `below` the mean. The answer to the mean stays exact."""
    weights = layer.input_value(1).get_node().get_data()  # (outputs, channels)
    per_step = weights * step
    # Without VNNI, a CPU adds the products of two neighbouring channels in 16 bits, which must not overflow.
    pairs = per_step[:, ::2] + per_step[:, 1::2]
    scales = np.abs(np.hstack([per_step, pairs])).max(axis=1, keepdims=True) / _LARGEST_WEIGHT
    rounded = np.rint(per_step / scales).astype(np.int8)
    [addition] = (reader.get_node() for reader in layer.output(0).get_target_inputs())
    bias = addition.input_value(1).get_node().get_data() + weights @ mean - rounded * scales @ (below / step)
    kernel = _ops.convert(_ops.constant(rounded.reshape(*rounded.shape, 1, 1)), "f32")
    kernel = _ops.multiply(kernel, _constant(scales.reshape(-1, 1, 1, 1)))
    result = _ops.convolution(
        image, kernel, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0], dilations=[1, 1]
    )
    result = _ops.transpose(_ops.add(result, _constant(bias.reshape(1, -1, 1, 1))), [0, 2, 3, 1])
    addition.output(0).replace(_ops.reshape(result, list(addition.get_output_shape(0)), False).output(0))


def _constant(values: np.ndarray) -> openvino.Node:
    return _ops.constant(values.astype(np.float32))
