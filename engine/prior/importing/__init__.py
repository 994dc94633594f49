"""From a table of runs, with columns of any name, to a journal."""
