"""The three segmenters: their networks, the files of a trained run, and prediction from those."""
