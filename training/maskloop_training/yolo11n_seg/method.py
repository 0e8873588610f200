"""The paper's recipe. It gives the epochs, batch, optimiser and rate; the rest is Ultralytics' defaults."""

from maskloop_training.recipe import Method, Phase, Recipe
from maskloop_training.yolo import STOCK_AUGMENTATION, YoloObjective, default_recipe, start_with_small_boxes

PAPER_RECIPE = Recipe(
    epochs=200,
    phases=(Phase(1.0, batch=32),),
    augmentation=STOCK_AUGMENTATION,
    objective=YoloObjective,
    optimiser="adamw",
    rate=0.01,
    final_rate=1e-4,
    weight_decay=5e-4,
    momentum=0.937,
    warmup_share=3 / 200,
)

METHOD = Method(PAPER_RECIPE, default_recipe, initialise=start_with_small_boxes)
