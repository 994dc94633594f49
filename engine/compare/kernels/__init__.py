"""Measuring a batch of rows. `RowMetrics` picks the method by the form that the two sides' rows have."""
