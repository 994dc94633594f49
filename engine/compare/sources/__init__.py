"""Each kind of source of logits is a subclass of `base.LogitSource` in this package, and is listed in `registry`."""
