"""Weights, read without loading a model: tensors, their values, and the sets that shards make."""
