"""This package checks weights without loading a model.

`kinds` recognises files, and `structure` reads them into `shards` and models. `consistency` and `completeness` check
each model, and `scan` looks at its values.
"""
