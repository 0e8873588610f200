"""The labelling loop: people's masks train a detector, whose boxes prompt SAM2 on the other images.

`train.train_round` publishes models in a `registry.Registry`. Only training and loading import torch.
"""
