"""The Prior panel."""
