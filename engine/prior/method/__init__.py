"""The method that leads from runs to a choice. Nothing here reads or writes a file."""
