"""From runs to a choice: the codebook, the two heads and the proxy. Nothing here reads or writes a file."""
