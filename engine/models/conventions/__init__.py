"""This package reads what a model states besides its weights, in one form for a folder and for a GGUF file.

Compare, diff and the audit all read it here, and none of it imports torch or transformers.
"""
