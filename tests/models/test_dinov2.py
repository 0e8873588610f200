import numpy as np

from maskloop_core.images import read_rgb
from maskloop_models.encoders import DINOV2
from maskloop_models.encoders.dinov2 import Dinov2


def test_the_path_of_a_gpu_gives_the_features_that_openvino_does(demo):
    rgb = read_rgb(demo.samples[0].path)
    converted, in_pytorch = (Dinov2(device).encode(rgb) for device in ("cpu", "torch-cpu"))
    for name, level in DINOV2.levels.items():
        assert (in_pytorch[name].shape, in_pytorch[name].dtype) == (level.shape, np.float16)
        assert np.corrcoef(converted[name].ravel(), in_pytorch[name].ravel())[0, 1] > 0.99
