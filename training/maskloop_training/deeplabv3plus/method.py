"""The paper's frozen and unfrozen phases, and a default that needs a small fraction of its steps."""

import timm
from torch import nn

from maskloop_core.errors import MaskloopError
from maskloop_models.privacy import anonymous_hub
from maskloop_models.segmenters.deeplabv3plus.network import BACKBONE
from maskloop_training.deeplabv3plus.objective import CrossEntropy, CrossEntropyAndDice
from maskloop_training.recipe import Augmentation, Method, Phase, Recipe, Situation

PAPER_RECIPE = Recipe(
    epochs=200,
    phases=(Phase(50 / 200, batch=8, frozen_backbone=True), Phase(150 / 200, batch=4)),
    # The paper augments before it splits, which leaks; here each tile is augmented as it is drawn.
    augmentation=Augmentation(quarter_turns=True, brightness=0.3, noise=8),
    objective=CrossEntropy,
    optimiser="sgd",
    rate=0.007,
    final_rate=7e-5,
    weight_decay=1e-4,
)


def default_recipe(situation: Situation) -> Recipe:
    return Recipe(
        epochs=situation.epochs_for(25_000 if situation.on_gpu else 2500),
        phases=(Phase(1.0, batch=8 if situation.on_gpu else 4),),
        augmentation=Augmentation(zoom=1.3, quarter_turns=True, hue=0.01, saturation=0.2, brightness=0.2),
        objective=CrossEntropyAndDice,
        optimiser="muon",
        rate=situation.rate_for(4e-3),
        final_rate=2e-5,
        weight_decay=0.01,
        warmup_share=0.03,
        backbone_rate=0.25,
        # A random backbone pools every image to almost one value, and a batch's spread is then mere noise.
        fixed_pooled_norms=not situation.pretrained,
    )


def load_imagenet_backbone(network: nn.Module) -> None:
    try:
        with anonymous_hub():
            weights = timm.create_model(BACKBONE, pretrained=True).state_dict()
    except (OSError, RuntimeError) as error:
        raise MaskloopError(
            f"The ImageNet weights timm/{BACKBONE} cannot be downloaded from Hugging Face; "
            "connect once, or pass --no-pretrained."
        ) from error
    backbone = network.get_submodule("backbone")
    backbone.load_state_dict({name: weights[name] for name in backbone.state_dict()})


METHOD = Method(PAPER_RECIPE, default_recipe, load_imagenet_backbone)
