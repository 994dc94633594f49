"""This package compares what models bring besides their weights: tokenizer, special tokens, template and config.

Both sides of a comparison are fed the reference's token ids, so no row can show that a conversion broke one of these.
"""
