"""From a dataset to the batches that a network learns from."""
