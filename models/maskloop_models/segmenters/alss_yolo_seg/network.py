"""The paper's Table 1, its ablations M1 to M6, and its narrowed YOLOv8-seg baseline."""

from maskloop_models.segmenters.alss_yolo_seg.blocks import ALSS, MSCA
from maskloop_models.segmenters.yolo import (
    Layer,
    Yolo8Head,
    YoloNetwork,
    joined_with,
    nearest_upsampling,
    pyramid_pooling,
)
from maskloop_models.yolo_setup import C2f, Conv


def build(
    num_classes: int,
    *,
    alss: bool = True,
    msca_level: int | None = 3,  # the pyramid level whose neck block MSCA precedes
    msca_activated: bool = False,
    reg_max: int = 24,
    prototypes: int = 32,
    short_stem: bool = False,
) -> YoloNetwork:
    if not alss:
        return _narrow_yolov8(num_classes)

    def attention(level: int, channels: int) -> list[Layer]:
        return [Layer(MSCA(channels, msca_activated))] if level == msca_level else []

    stem = [(3, 16, 2), (16, 16, 2)] if short_stem else [(3, 8, 2), (8, 16, 2), (16, 16, 1)]
    return YoloNetwork(
        [
            *(Layer(Conv(inputs, outputs, 3, stride)) for inputs, outputs, stride in stem),
            Layer(Conv(16, 24, 3)),
            Layer(ALSS(24, 24, 0.4, 0.4, "conv", stride=2)),
            Layer(ALSS(24, 48, 0.4, 0.4, "conv"), "c3"),
            Layer(ALSS(48, 88, 0.5, 0.5, "pool+conv", stride=2)),
            Layer(ALSS(88, 88, 0.6, 0.6, "conv"), "c4"),
            Layer(ALSS(88, 176, 0.7, 0.6, "pool", stride=2)),
            Layer(pyramid_pooling(176), "c5"),
            Layer(nearest_upsampling()),
            joined_with("c4"),
            Layer(ALSS(264, 88, 0.2, 0.8), "n4"),
            Layer(nearest_upsampling()),
            joined_with("c3"),
            *attention(3, 136),
            Layer(ALSS(136, 48, 0.2, 0.8), "p3"),
            Layer(Conv(48, 48, 3, 2)),
            joined_with("n4"),
            Layer(ALSS(136, 88, 0.4, 0.8), "p4"),
            Layer(Conv(88, 88, 3, 2)),
            joined_with("c5"),
            *attention(5, 264),
            Layer(ALSS(264, 176, 0.6, 0.8), "p5"),
            Layer(Yolo8Head(num_classes, (48, 88, 176), reg_max, prototypes), reads=("p3", "p4", "p5")),
        ]
    )


def _narrow_yolov8(num_classes: int) -> YoloNetwork:
    """YOLOv8-seg at depth 0.33 and width 0.16. The paper's text says 0.18, but its count is that of 0.16."""
    return YoloNetwork(
        [
            Layer(Conv(3, 16, 3, 2)),
            Layer(Conv(16, 24, 3, 2)),
            Layer(C2f(24, 24, 1, shortcut=True)),
            Layer(Conv(24, 48, 3, 2)),
            Layer(C2f(48, 48, 2, shortcut=True), "c3"),
            Layer(Conv(48, 88, 3, 2)),
            Layer(C2f(88, 88, 2, shortcut=True), "c4"),
            Layer(Conv(88, 168, 3, 2)),
            Layer(C2f(168, 168, 1, shortcut=True)),
            Layer(pyramid_pooling(168), "c5"),
            Layer(nearest_upsampling()),
            joined_with("c4"),
            Layer(C2f(256, 88), "n4"),
            Layer(nearest_upsampling()),
            joined_with("c3"),
            Layer(C2f(136, 48), "p3"),
            Layer(Conv(48, 48, 3, 2)),
            joined_with("n4"),
            Layer(C2f(136, 88), "p4"),
            Layer(Conv(88, 88, 3, 2)),
            joined_with("c5"),
            Layer(C2f(256, 168), "p5"),
            Layer(Yolo8Head(num_classes, (48, 88, 168)), reads=("p3", "p4", "p5")),
        ]
    )
