"""Each module audits one family of artifacts. `base.Format` says what it gives, and `recognition` lists them."""
