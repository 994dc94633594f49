"""What a model brings besides its weights: its tokenizer, special tokens, chat template and config.

Both sides of a comparison are fed the reference's token ids, so no row can show that a conversion broke one of these.
"""
