"""Where digests come from: lists, signatures, and the records of the tools that download models."""
