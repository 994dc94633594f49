"""It evaluates a reader on held-out questions, against plain RAG and against its own markers with shuffled features."""
