"""Each panel is a package. They do not import each other."""
