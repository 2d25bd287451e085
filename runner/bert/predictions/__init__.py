"""What `predict` writes: the formats of its answers, and the shards by which it goes on after an interruption."""
