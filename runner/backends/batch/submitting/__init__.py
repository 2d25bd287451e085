"""Sends what was planned."""
