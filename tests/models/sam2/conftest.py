import pytest

from maskloop_core.images import read_rgb
from maskloop_models.sam2 import Example, load_sam2


@pytest.fixture(scope="session")
def sam():
    return load_sam2(device="cpu")


@pytest.fixture(scope="session")
def examples(sam, demo):
    return [
        Example(sam.encoder.encode(read_rgb(s.path)), s.size_hw, [each.mask for each in s.instances])
        for s in demo.samples[:3]
    ]
