"""A recipe chooses a type for each tensor of a GGUF file, and llama-quantize builds it."""
