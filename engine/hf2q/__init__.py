"""This package reads, checks and writes the evidence files of hf2q (github.com/robertelee78/hf2q)."""
