"""What is put on a node before its ranks start."""
