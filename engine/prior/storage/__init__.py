"""A fitted prior on disk."""
