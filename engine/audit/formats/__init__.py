"""One module for each family of artifact. `base.Format` says what a module gives, and `recognition` lists them."""
