"""What only the main node does."""
