"""These are the parts of a comparison's description, which its presenter puts together."""
