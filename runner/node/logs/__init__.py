"""The ranks' output, and what it says about a failure."""
