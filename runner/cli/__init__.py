"""The rankyard command."""
