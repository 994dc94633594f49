"""A reference is run once. What it gave is kept in the user's cache folder, for later comparisons."""
