"""Past runs: the file that holds them, its rules, and the runs as columns."""
