"""Storing what the ranks write."""
