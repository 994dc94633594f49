"""The jobs `fit` and `predict` share one result."""
