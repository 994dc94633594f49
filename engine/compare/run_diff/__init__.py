"""Two comparisons of the same tokens are set side by side. `pairing` makes the `result`."""
