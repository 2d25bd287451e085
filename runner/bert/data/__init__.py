"""Reads, tokenises and batches users' data files. Nothing here imports torch, so checking files is quick."""
