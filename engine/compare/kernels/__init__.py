"""Measuring a batch of rows. `Meter` picks the method by the form that the two sides' rows have."""
