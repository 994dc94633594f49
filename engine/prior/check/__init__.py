"""The job `check`, which tries each way of choosing on held-out tasks, against the best fixed graph."""
