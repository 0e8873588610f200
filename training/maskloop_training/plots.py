"""The pictures that a training or an evaluation leaves behind."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from maskloop_core.dataset import Sample
from maskloop_core.images import read_rgb
from maskloop_core.metrics.precision import RECALL_STEPS, Ranking
from maskloop_core.reports.fonts import font_for
from maskloop_core.reports.overlays import class_colour, draw_overlay, with_legend
from maskloop_models.segmenters.framing import fitted_hw
from maskloop_models.segmenters.predictor import Predictor
from maskloop_training.data.batches import Batches

_PANEL_INCHES, _THUMBNAIL_PX, _CAPTION_PX, _SHOWN_IMAGES = 4.5, 600, 30, 5


def plot_history(history: Sequence[Mapping[str, float]], path: Path) -> None:
    scores = [name for name in history[-1] if name not in ("epoch", "loss")]
    panels = {"Training": ["loss"]} | ({"Validation": scores} if scores else {})
    figure = _figure(len(panels))
    for axes, (title, names) in zip(figure.axes, panels.items(), strict=True):
        for name in names:
            points = [(row["epoch"], row[name]) for row in history if name in row]
            axes.plot(*zip(*points, strict=True), marker=".", label=name)
        axes.set(title=title, xlabel="epoch")
        axes.legend()
    figure.savefig(path)


def plot_precision_recall(
    rankings: Mapping[str, Mapping[str, Ranking]], classes: Sequence[str], path: Path
) -> None:
    """Draw a panel for each kind of shape, with a curve for each class."""
    figure = _figure(len(rankings))
    for axes, (shape, by_class) in zip(figure.axes, rankings.items(), strict=True):
        curves = [
            axes.plot(
                RECALL_STEPS,
                ranking.precision_curve(),
                color=np.divide(class_colour(classes.index(label)), 300),
            )[0]
            for label, ranking in by_class.items()
        ]
        axes.set(
            title=f"{shape} at IoU 0.5", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02)
        )
        axes.legend(curves, [f"{_literal(label)} {ranking.ap50:.3f}" for label, ranking in by_class.items()])
    figure.savefig(path)


def plot_confusion(counts: NDArray[np.int64], classes: Sequence[str], unit: str, path: Path) -> None:
    names = ["background", *map(_literal, classes)]
    shares = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    side = min(30, max(_PANEL_INCHES, 2 + 0.8 * len(names)))
    figure = Figure((side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(title=f"Confusion, in {unit}", xlabel="predicted", ylabel="true")
    figure.savefig(path)


def plot_training_tiles(batches: Batches, path: Path) -> None:
    """Show the first augmented tiles with their labels, as the network gets them."""
    tiles = [batches.augmented(0, position) for position in range(8)]
    cells = [draw_overlay(*tile, batches.classes) for tile in tiles]
    sheet = Image.fromarray(np.vstack([np.hstack(cells[:4]), np.hstack(cells[4:])]))
    shown = [instance for tile in tiles for instance in tile.instances]
    with_legend(sheet, "Augmented labels", shown, batches.classes).save(path, quality=90)


def plot_predictions(predictor: Predictor, samples: Sequence[Sample], path: Path) -> None:
    """Show a few images with their labels on the left and the predictions on the right."""
    classes = predictor.config.classes
    rows: list[np.ndarray] = []
    for sample in samples[:: -(-len(samples) // _SHOWN_IMAGES)]:
        height, width = fitted_hw(sample.size_hw, _THUMBNAIL_PX)
        small = read_rgb(sample.path, bands=sample.bands, at_least_px=_THUMBNAIL_PX)
        small = np.asarray(cv2.resize(small, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
        sides = {
            "Labelled" if sample.reviewed else "Model-labelled": sample.instances,
            "Predicted": predictor.predict(sample.path, bands=sample.bands),
        }
        row = []
        for title, instances in sides.items():
            cell = Image.new("RGB", (_THUMBNAIL_PX + 4, _CAPTION_PX + height), "white")
            cell.paste(
                Image.fromarray(draw_overlay(small, instances, classes, sample.size_hw)), (0, _CAPTION_PX)
            )
            caption = f"{title}: {len(instances)} in {sample.name}"
            ImageDraw.Draw(cell).text((4, _CAPTION_PX - 8), caption, "black", font_for(caption, 15), "ls")
            row.append(np.asarray(with_legend(cell, "Objects", instances, classes)))
        rows.append(np.hstack(row))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack(rows)).save(path, quality=90)


def _figure(panels: int) -> Figure:
    figure = Figure((panels * _PANEL_INCHES, 0.8 * _PANEL_INCHES), layout="constrained")
    figure.subplots(1, panels)
    return figure


def _literal(name: str) -> str:
    """Keep Matplotlib from reading a class name as mathematics."""
    return name.replace("$", r"\$")
