"""What a node is told to run."""
