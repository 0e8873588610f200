import os

import pytest

from maskloop.demo import make_demo
from maskloop_models.privacy import OPT_OUTS
from tests.belt import make_belt
from tests.released import check_out_release

# A developer's own Label Studio and settings must not leak into the tests.
for name in list(os.environ):
    if name.startswith(
        ("LABEL_STUDIO_", "MASKLOOP_", "BASIC_AUTH_", "REDIS_URL", "DEVICE", "MODEL_CHECKPOINT")
    ):
        del os.environ[name]
os.environ.update(OPT_OUTS)  # some tests use Ultralytics and the runtimes directly


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Twelve synthetic images with their true masks."""
    return make_belt(tmp_path_factory.mktemp("demo") / "belt photos 传送带", count=12)


@pytest.fixture(scope="session")
def plantation(tmp_path_factory):
    """The first two images of the product's demo."""
    return make_demo(tmp_path_factory.mktemp("plantation"), count=2)


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment variables with which a command runs the last release."""
    return check_out_release(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def up(tmp_path_factory, demo):
    """One real `maskloop up` on the demo images. Tests that change labels make a project of their own."""
    from tests.stack import start_up

    workspace = tmp_path_factory.mktemp("up") / "workspace"
    with start_up(workspace, demo.samples[0].path.parent, "--labels", "orange,lime") as running:
        yield running
