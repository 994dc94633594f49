"""This package holds what every part of the engine needs. It imports nothing else of ours."""
