"""Datasets as training folders: converting between formats, with ids and splits that last."""
