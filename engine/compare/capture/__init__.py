"""Storing a reference as its last hidden states and its head, from which its logits can be made again."""
