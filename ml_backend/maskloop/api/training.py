"""From people's labels, and images that nobody has labelled, to a small model that is ready to run."""

from collections.abc import Callable
from pathlib import Path

from maskloop.api.teaching import Teaching, TrainingData, teach
from maskloop.inference.segmenter import SegmenterModel
from maskloop.workspace import Workspace
from maskloop_core.errors import MaskloopError
from maskloop_core.notes import Notes
from maskloop_core.progress import Progress, within
from maskloop_models.segmenters.run import Run
from maskloop_training import deployment
from maskloop_training.data.selection import with_splits
from maskloop_training.report import size_and_speed
from maskloop_training.training import WORK_FOLDER, TrainingSettings, check_settings, train

Say = Callable[[str], None]


def train_segmenter(
    given: TrainingData, out: Path, settings: TrainingSettings, progress: Progress, say: Say
) -> list[str]:
    """Train into `out`, or resume there. Return what the model costs, and how it compares with a teacher."""
    teaching = _taught(given, out, settings, progress, say) if given.unlabelled else None
    dataset = teaching.dataset if teaching else given.labelled
    run = train(dataset, out, settings, progress, say)
    _make_ready(run, progress, say)
    student = SegmenterModel.load(out)
    comparison = teaching.compared_with(student, progress) if teaching else []
    return [*comparison, size_and_speed(run, student.predictor, dataset.samples)]


def add_onnx(run: Path, progress: Progress) -> None:
    deployment.deploy(Run.open(run), "onnx", progress)


def _taught(
    given: TrainingData, out: Path, settings: TrainingSettings, progress: Progress, say: Say
) -> Teaching:
    check_settings(out, settings)  # before the teacher spends minutes
    labelled = with_splits(given.labelled, settings.seed, notes := Notes(), progress)
    teaching = teach(
        labelled,
        given.unlabelled,
        given.workspace or Workspace(out / WORK_FOLDER / "teacher"),
        device=None if settings.device == "auto" else settings.device.partition(",")[0],
        seed=settings.seed,
        notes=notes,
        progress=within("Teacher", progress),
    )
    for line in notes.summary():
        say(line)
    taught = teaching.dataset.samples[len(labelled.samples) :]
    objects = sum(len(sample.instances) for sample in taught)
    say(f"The teacher labelled {objects} objects in {len(taught)} images.")
    return teaching


def _make_ready(run: Run, progress: Progress, say: Say) -> None:
    try:
        say(str(deployment.deploy(run, "openvino", progress)))
    except MaskloopError as error:
        say(f"{error} The model is saved, and will run on PyTorch.")
    try:
        deployment.calibrate(run, progress)
    except MaskloopError:
        say("An int8 model would stray too far from this one, so the run holds none.")
