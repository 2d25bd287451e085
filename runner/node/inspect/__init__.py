"""Looking into a node while it runs."""
