"""The method leads from runs to a choice. Nothing here reads or writes a file."""
