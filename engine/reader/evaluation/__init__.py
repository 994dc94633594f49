"""This package evaluates a reader on held-out questions, against plain RAG and against shuffled features."""
