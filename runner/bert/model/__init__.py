"""Loads and saves models, and runs an optimised forward pass on transformers' own weights."""
