"""Audits check that an artifact is intact and complete, and say what could not be checked.

`job` recognises one of the `formats`. For a model, `download` checks its `inventory` against `digests` and `weights`.
"""
