"""Which configs work in a stock editor, their repair, and the instructions that they get."""

from pathlib import Path

import pytest

from maskloop.studio.instructions import instructions, updated
from maskloop.studio.smart_tools import repaired, smart_tools
from maskloop.studio.templates import label_config
from maskloop_core.errors import MaskloopError
from maskloop_core.label_studio.config import parse_config
from tests.stack import maskloop

CLASSES = '<Label value="a &amp; b" hotkey="7"/><!-- rare --><Label value="叶"/>'
OWN_CLASSES = f'<PolygonLabels name="label" toName="photo" pointSize="small">{CLASSES}</PolygonLabels>'
SHARED_CLASSES = (
    f'<Labels name="label" toName="photo">{CLASSES}</Labels><Polygon name="shape" toName="photo"/>'
)
SMART_POINT = '<KeyPoint name="point" toName="photo" smart="true"/>'
SMART_ONLY_POINT = SMART_POINT.replace("/>", ' smartOnly="true"/>')


def config(*tags):
    return f'<View><Image name="photo" value="$url"/>{"".join(tags)}</View>'


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("label_studio_configs/*.xml")), ids=str
)
def test_the_shipped_configs_work(path):
    tools = smart_tools(path.read_text())
    assert (tools.point, tools.box) == (True, True)


@pytest.mark.parametrize("has_results", [False, True])
@pytest.mark.parametrize(
    "tags",
    [
        [OWN_CLASSES],
        [OWN_CLASSES, SMART_POINT],
        [OWN_CLASSES, SMART_ONLY_POINT],
        [SHARED_CLASSES],
        [SHARED_CLASSES, SMART_POINT],
    ],
    ids=["template", "dot and lost class", "lost class", "no tool", "dot"],
)
def test_a_broken_config_is_repaired_with_its_classes(tags, has_results):
    assert not smart_tools(config(*tags)).work
    mended = repaired(config(*tags), has_results=has_results)
    assert (smart_tools(mended).point, smart_tools(mended).box) == (True, True)
    assert parse_config(mended).classes == ("a & b", "叶")
    assert (mended.count('hotkey="7"'), "<!-- rare -->" in mended) == (1, True)
    assert ('<PolygonLabels name="label"' in mended) == (has_results and OWN_CLASSES in tags)


def test_hand_tools_stay_and_the_instructions_leave_out_their_keys():
    hand_point, hand_box = '<KeyPoint name="tip" toName="photo"/>', '<Rectangle name="pot" toName="photo"/>'
    text = instructions(repaired(config(SHARED_CLASSES, hand_point), has_results=False), "", has_addon=False)
    assert ("<b>K</b>" in text, "<b>R</b>" in text, "partly labelled" in text) == (False, True, False)
    with pytest.raises(MaskloopError, match="cannot be repaired"):
        repaired(config(SHARED_CLASSES, hand_point, hand_box), has_results=False)


def test_new_instructions_replace_only_our_earlier_ones():
    old, new = (instructions(label_config(["a"]), "http://host", has_addon=flag) for flag in (False, True))
    assert ("Accept" in old, "Accept" in new) == (True, False)
    assert updated(f"<p>Before</p>{old}<p>After</p>", new) == f"<p>Before</p>{new}<p>After</p>"
    assert (updated(" ", new), updated("<p>Mine</p>", new)) == (new, "<p>Mine</p>")


def test_connect_offers_the_repair_that_the_doctor_asks_for(up, field, tmp_path):
    with up.project(config(OWN_CLASSES, SMART_POINT)) as project_id:
        up.upload(project_id, field)
        connect = [
            "connect",
            "--project",
            project_id,
            "--backend-url",
            up.backend_url,
            "--workspace",
            tmp_path,
        ]
        doctor = ["doctor", "--project", project_id, "--workspace", up.workspace]
        assert "--repair" in maskloop(*connect, env=up.env).stderr
        assert "connect --repair" in maskloop(*doctor, check=False).stdout
        assert "label_config" in maskloop(*connect, "--repair", env=up.env).stdout
        assert "FAIL" not in maskloop(*doctor).stdout
