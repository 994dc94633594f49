"""The comparator: how far a candidate model's logits are from its reference's."""
