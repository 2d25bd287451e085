"""Models: opening and saving them, and running them quickly on transformers' own weights."""
