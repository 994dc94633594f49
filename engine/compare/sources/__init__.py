"""Where logits come from: one module per kind, all behind `base.LogitSource`, found through `registry`."""
