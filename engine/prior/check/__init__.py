"""Should I believe it? Held-out tasks against the best fixed graph."""
