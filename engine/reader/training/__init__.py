"""This package trains a reader: the R²-Former and its projection learn, and both models stay frozen."""
