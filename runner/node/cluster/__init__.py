"""How a node finds the others, and learns whether it still belongs to the run."""
