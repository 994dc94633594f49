"""The R²AG reader: a frozen language model that is told what the retriever knew."""
