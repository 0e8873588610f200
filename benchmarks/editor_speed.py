"""Time from the pointer to the drawn mask, in headless Chromium against a real `maskloop up`.

python -m benchmarks.editor_speed [--regions 100] [--width 1280] [--shape polygon]
python -m benchmarks.editor_speed --find-on DATASET

The image is a painted field of lobed plants, of which `regions` are pre-labelled. With `--find-on`, F is
timed instead, after five clicks on each of the dataset's first images with ten objects or more, which the
worker has prepared. Each time runs from the event's own time stamp to the end of the first frame that shows
the result.
"""

import math
import statistics
import tempfile
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks.turnaround import copy_in_order, wait_until_idle
from maskloop.studio.templates import label_config
from maskloop_core.dataset import Instance
from maskloop_core.formats import read_dataset
from maskloop_core.geometry.pieces import innermost_xy
from maskloop_core.geometry.polygons import ring_to_mask
from tests.editor import Editor, new_page, start_browser
from tests.field import CLASSES, as_results, label_stream
from tests.rasters import paint
from tests.stack import Up, start_up

_TRIALS = 12
_IMAGES_FOR_F, _EXAMPLES = 5, 5
_EVENT_AND_LAYER = {
    "Hover": ["mousemove", "preview"],
    "Click with no preview": ["mousemove", "answer"],  # the pointer arrives and clicks at once
    "Click on a preview": ["mouseup", "answer"],
}
# Resolves `timing` with the time to the outline in the overlay, and to the region in the editor itself.
_WATCH = """([type, layer]) => {
    const framed = () => new Promise((done) => requestAnimationFrame(() => {
        scheduler.postTask(() => done(performance.now()), {priority: "user-blocking"});
    }));
    const event = new Promise((done) => addEventListener(type, done, {capture: true, once: true}));
    const outline = new Promise((done) => {
        const group = document.querySelector(`.maskloop-overlay .${layer}`);
        const drawn = (_, observer) => group.firstChild && (observer.disconnect(), done(framed()));
        new MutationObserver(drawn).observe(group, {childList: true});
    });
    const areas = Htx.annotationStore.selected.areas, before = areas.size;
    const region = async () => {
        await outline;
        while (layer === "answer" && areas.size === before) await new Promise((done) => setTimeout(done));
        return framed();
    };
    window.timing = Promise.all([event, outline, region()])
        .then(([{timeStamp}, ...ends]) => ends.map((end) => end - timeStamp));
}"""
_WATCH_F = """() => {
    const pause = () => new Promise((done) => setTimeout(done, 10));
    window.timing = new Promise((done) => addEventListener("keyup", done, {capture: true, once: true}))
        .then(async () => {
            while (maskloop.isBusy) await pause();
            await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
            return performance.now() - window.pressed;
        });
    const note = ({timeStamp}) => { window.pressed = timeStamp };
    addEventListener("keydown", note, {capture: true, once: true});
}"""


def main(regions: int = 100, width: int = 1280, shape: str = "polygon", find_on: Path | None = None) -> None:
    if find_on:
        measure_f(find_on, shape)
        return
    with tempfile.TemporaryDirectory() as folder:
        images = Path(folder, "images")
        images.mkdir()
        Image.new("RGB", (64, 64)).save(images / "blank.jpg")
        with start_up(Path(folder, "workspace"), images, "--labels", "crop") as up:
            measure(up, Path(folder, "field.jpg"), regions, width, shape)


def measure(up: Up, image: Path, regions: int, width: int, shape: str) -> None:
    size_hw, config = (width * 2 // 3, width), label_config(CLASSES, shape)
    plants = _plants(regions + 3 * _TRIALS, size_hw)
    Image.fromarray(paint(size_hw, plants)).save(image, quality=92)
    prelabels = {f"p{number}": ("crop", plant.mask) for number, plant in enumerate(plants[3 * _TRIALS :])}
    results = as_results(prelabels, config, size_hw)
    spots = [innermost_xy(plant.mask) for plant in plants[: 3 * _TRIALS]]
    with (
        start_browser() as browser,
        label_stream(Editor(new_page(browser), up), config) as stream,
        stream.task(image, results) as editor,
    ):
        page = editor.page

        def timed(xy: tuple[float, float], kind: str) -> list[float]:
            editor.press()
            page.wait_for_timeout(150)
            position = editor.on_screen(xy)
            if kind == "Click on a preview":
                page.mouse.move(*position)
                page.locator(".maskloop-overlay .preview path").wait_for()
            page.evaluate(_WATCH, _EVENT_AND_LAYER[kind])
            page.mouse.move(*position) if kind == "Hover" else page.mouse.click(*position)
            return page.evaluate("timing")

        for xy in spots:  # which encodes the tiles that they need
            timed(xy, "Hover")
        print("| Gesture | Mask drawn, median | Slowest | Region in the editor, median |\n|---|---|---|---|")
        for turn, kind in enumerate(_EVENT_AND_LAYER):
            drawn, added = zip(*(timed(xy, kind) for xy in spots[turn::3]), strict=True)
            region = "" if kind == "Hover" else f"{statistics.median(added):.0f} ms"
            print(
                f"| {kind} | {statistics.median(drawn):.0f} ms | {max(drawn):.0f} ms | {region} |", flush=True
            )


def measure_f(dataset: Path, shape: str) -> None:
    data = read_dataset(dataset)
    samples = [each for each in data.samples if len(each.instances) >= 2 * _EXAMPLES][:_IMAGES_FOR_F]
    options = "--labels", ",".join(data.classes), "--shape", shape, "--order", "sequential"
    with (
        tempfile.TemporaryDirectory() as folder,
        start_up(Path(folder, "workspace"), copy_in_order(samples, Path(folder, "images")), *options) as up,
        start_browser() as browser,
    ):
        editor, times_s = Editor(new_page(browser), up), []
        editor.open(up.project_id)
        print("| Image | Objects | Added by F | Key press to regions |\n|---|---|---|---|")
        for sample in samples:
            wait_until_idle(up)
            for instance in sample.instances[:_EXAMPLES]:
                editor.choose_class(instance.label)
                editor.click(innermost_xy(instance.mask))
            editor.press()
            before = editor.drawn_ids()
            editor.page.evaluate(_WATCH_F)
            editor.page.keyboard.press("f")
            times_s.append(editor.page.evaluate("timing") / 1000)
            (height, width), added = sample.size_hw, len(editor.drawn_ids() - before)
            print(
                f"| {width}x{height} | {len(sample.instances)} | {added} | {times_s[-1]:.2f} s |", flush=True
            )
            editor.skip()
        print(f"| Median | | | {statistics.median(times_s):.2f} s |")


def _plants(count: int, size_hw: tuple[int, int]) -> list[Instance]:
    columns = math.ceil(math.sqrt(count * size_hw[1] / size_hw[0]))
    pitch = min(size_hw[1] / columns, size_hw[0] / math.ceil(count / columns))
    angles = np.linspace(0, 2 * np.pi, 120)
    outline = (
        np.column_stack([np.cos(angles), np.sin(angles)]) * pitch * (0.3 + 0.09 * np.cos(6 * angles))[:, None]
    )
    centres = [(np.array(divmod(index, columns)[::-1]) + 0.5) * pitch for index in range(count)]
    return [Instance("crop", ring_to_mask(outline + centre, size_hw)) for centre in centres]


if __name__ == "__main__":
    typer.run(main)
