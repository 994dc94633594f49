"""The audit of a model download: its files, every digest that speaks of them, and their structure."""
