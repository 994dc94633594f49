"""The job `import` turns a table of runs, with columns of any name, into a journal."""
