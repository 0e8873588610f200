"""The paper's recipe. It names rotation and mixing without saying how much of either."""

from dataclasses import replace

from maskloop_training.recipe import Method, Phase, Recipe
from maskloop_training.yolo import STOCK_AUGMENTATION, YoloObjective, default_recipe, start_with_small_boxes

PAPER_RECIPE = Recipe(
    epochs=200,
    phases=(Phase(1.0, batch=120),),
    augmentation=replace(STOCK_AUGMENTATION, degrees=10, mixup=0.1),
    objective=YoloObjective,
    optimiser="sgd",
    rate=1e-3,
    final_rate=1e-5,
    weight_decay=5e-4,
    momentum=0.937,
    warmup_share=3 / 200,
    warmup_momentum=0.8,
)

METHOD = Method(PAPER_RECIPE, default_recipe, initialise=start_with_small_boxes)
