"""Saved runs, and the reports made from them."""
