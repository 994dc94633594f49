"""The audit of a download: its files against every digest that speaks of them, and their structure."""
