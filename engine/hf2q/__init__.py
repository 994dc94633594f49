"""The evidence files of hf2q (github.com/robertelee78/hf2q): reading, checking and writing them."""
