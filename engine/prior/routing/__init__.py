"""What an agent framework calls: choosing a graph, and recording the run."""
