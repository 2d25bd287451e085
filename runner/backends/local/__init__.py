"""Runs on this machine, as processes or in Docker."""
