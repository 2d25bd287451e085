"""A stack's settings: reading them, and refusing those that cannot work or would lose data."""
