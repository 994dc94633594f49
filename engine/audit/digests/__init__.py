"""Each module reads one source of digests into a `base.DigestSource`, and `sources` gathers them all."""
