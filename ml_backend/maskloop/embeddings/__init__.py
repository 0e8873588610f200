"""Encode once: the features of tiles, cached for clicks, training, pre-labels and tuning alike."""

from maskloop.embeddings.encoders import Encoders
from maskloop.embeddings.store import EmbeddingStore

__all__ = ["EmbeddingStore", "Encoders"]
