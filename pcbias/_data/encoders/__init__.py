"""Frozen pretrained models, whose embeddings stand in for images or texts."""
