"""Reads users' own documents, cuts them into passages, and finds the closest to a question."""
