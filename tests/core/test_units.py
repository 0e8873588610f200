import numpy as np
import pytest
from PIL import ExifTags, Image

from maskloop_core.dataset import Dataset, Instance, Provenance, Sample
from maskloop_core.errors import MaskloopError
from maskloop_core.notes import Notes
from maskloop_core.reports.results import Outputs, write_results
from maskloop_core.reports.units import Reference, Units
from tests.rasters import disc, read_table
from tests.shapes import make_sample

XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" drone-dji:RelativeAltitude="{height}"
drone-dji:GimbalPitchDegree="{pitch}" drone-dji:GimbalYawDegree="{yaw}" drone-dji:GimbalRollDegree="{roll}"/>
</rdf:RDF></x:xmpmeta>"""


def measured(folder, *samples, units=None):
    notes, dataset = Notes(), Dataset(("plant", "coin"), samples)
    write_results(dataset, folder, Outputs(units or Units(), overlays=False), notes)
    return read_table(folder / "measurements.csv"), " ".join(notes.summary())


def frame(folder, width=360, **flight):
    """A 3:2 frame through a 36 mm lens, which sees as wide as it is high up. A plant lies at its top."""
    exif = Image.Exif()
    tag = ExifTags.Base
    exif[ExifTags.IFD.Exif] = {
        tag.FocalLengthIn35mmFilm: 36,
        tag.ExifImageWidth: 360,
        tag.ExifImageHeight: 240,
    }
    exif[ExifTags.IFD.GPSInfo] = {1: "S", 2: (0.0, 30.0, 0.0), 3: "W", 4: (50.0, 0.0, 0.0)}
    xmp = XMP.format(**{"height": "+36.0", "pitch": "-89.9", "yaw": "0", "roll": "0"} | flight)
    Image.new("RGB", (width, 240)).save(folder / "DJI.JPG", exif=exif, xmp=xmp.encode())
    return Sample("DJI.JPG", folder / "DJI.JPG", (240, width), (disc(180, 20, 10),))


@pytest.mark.parametrize(
    ("text", "length_m"), [("coin=23mm", 0.023), (" coin = 2,3 CM", 0.023), ("coin=1in", 0.0254)]
)
def test_a_reference_is_a_class_and_a_length(text, length_m):
    reference = Reference.parse(text)
    assert (reference.label, reference.length_m) == ("coin", pytest.approx(length_m))


@pytest.mark.parametrize("text", ["coin", "coin=23", "coin=0mm", "=2cm", "coin=-2cm"])
def test_anything_else_is_no_reference(text):
    with pytest.raises(MaskloopError, match="coin=23mm"):
        Reference.parse(text)


def test_each_photograph_is_scaled_by_its_own_whole_reference(tmp_path):
    false_coin = Instance("coin", disc(20, 100, 4).mask, Provenance.MODEL, 0.5)
    near = make_sample(tmp_path, "near.jpg", disc(100, 60, 40), disc(30, 30, 20, "coin"), false_coin)
    far = make_sample(tmp_path, "far.jpg", disc(100, 60, 20), disc(30, 30, 10, "coin"))
    cut = make_sample(tmp_path, "cut.jpg", disc(100, 60, 20), disc(5, 30, 10, "coin"))

    rows, notes = measured(tmp_path, near, far, cut, units=Units(reference=Reference.parse("coin=23mm")))

    plants = [row for row in rows if row["class"] == "plant"]
    assert [float(row["length_m"]) for row in plants[:2]] == pytest.approx([0.046, 0.046], rel=0.03)
    assert [row["scale"] for row in plants] == ["reference", "reference", ""]
    assert "no whole coin is labelled (1): cut.jpg" in notes
    assert "others differ in size (1): near.jpg" in notes


def test_a_reference_of_no_class_is_refused(tmp_path):
    with pytest.raises(MaskloopError, match="no class 'ruler'"):
        measured(tmp_path, units=Units(reference=Reference.parse("ruler=10cm")))


@pytest.mark.parametrize(
    ("flight", "east_north_m"),
    [({}, (0, 10)), ({"yaw": "+90"}, (10, 0)), ({"yaw": "90", "roll": "180"}, (-10, 0))],
)
def test_a_drone_frame_gives_approximate_sizes_and_places(tmp_path, flight, east_north_m):
    (row,), notes = measured(tmp_path, frame(tmp_path, **flight))
    offset = np.array([float(row["longitude"]) + 50, float(row["latitude"]) + 0.5]) * 111_000
    assert offset == pytest.approx(east_north_m, abs=0.15)
    assert float(row["area_m2"]) == pytest.approx(int(row["area_px"]) * 0.1**2, rel=1e-3)
    assert row["scale"] == "approximate"
    assert "approximate" in notes
    assert [path.name for path in tmp_path.glob("*.g*")] == ["approximate.geojson"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"pitch": "-60"}, "straight down"), ({"height": "-3"}, "less than 2 m"), ({"width": 300}, "cropped")],
)
def test_a_frame_that_cannot_be_placed_says_why(tmp_path, change, cause):
    (row,), notes = measured(tmp_path, frame(tmp_path, **change))
    assert (row["area_m2"], row["latitude"]) == ("", "")
    assert cause in notes
