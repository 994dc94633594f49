"""What the measured rows mean: statistics, intervals, the ranking and the continuations. It needs no model."""
