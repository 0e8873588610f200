import pytest

from maskloop.cli.training_data import read_training_data
from maskloop_core.errors import MaskloopError
from maskloop_core.images import content_digest
from maskloop_core.notes import Notes
from maskloop_core.progress import silent
from tests.stack import annotate


def test_a_workspace_gives_its_labels_and_its_other_images(up, demo):
    def read():
        return read_training_data([up.workspace], None, project_id, {}, notes, silent)

    notes = Notes()
    with up.project() as project_id:
        first, *_ = up.upload(project_id, *(sample.path for sample in demo.samples[:3]))
        with pytest.raises(MaskloopError, match="label a few images first"):
            read()
        annotate(up.studio, first, demo.samples[0])
        given = read()

    [sample] = given.labelled.samples
    assert len(sample.instances) == len(demo.samples[0].instances)
    unlabelled = {*map(content_digest, given.unlabelled.values())}
    assert unlabelled == {content_digest(s.path) for s in demo.samples[1:3]}
    assert given.workspace.root == up.workspace
    assert notes.summary() == []
