"""The Audit panel."""
