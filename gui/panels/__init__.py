"""One package per panel. They do not import each other."""
