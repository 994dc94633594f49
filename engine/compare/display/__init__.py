"""A comparison made ready to be seen, the same way for the window and for reports."""
