"""A comparison under way: agreeing on the rows, the loop over them, saved progress, and ranks."""
