"""The job `check` tries each way of choosing on held-out tasks, against the best fixed graph."""
