"""This package measures a batch of rows. `RowMetrics` picks the method by the form of the two sides' rows."""
