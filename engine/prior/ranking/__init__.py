"""The jobs `fit` and `predict`, and the result that they share."""
