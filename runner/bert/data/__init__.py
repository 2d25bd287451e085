"""From users' files to batches. Nothing here imports torch, so checking files is quick."""
