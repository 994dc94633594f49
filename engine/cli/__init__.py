"""The command line builds its parsers from the requests of the catalogue, runs a job, and prints its result."""
