"""One module per kind of artifact. `recognition` lists them."""
