"""The labelling loop: people's masks train a detector, whose boxes prompt SAM2 on the other images.

`engine.Loop` is the way in. `history` and `decoders` can be imported without PyTorch.
"""
