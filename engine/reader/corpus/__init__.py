"""Users’ own documents: reading them, cutting them into passages, and finding the closest to a question."""
