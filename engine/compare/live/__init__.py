"""Live runs a reference and a candidate on one typed prompt, token by token, and keeps both loaded."""
