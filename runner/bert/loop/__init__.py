"""The parts of the training loop in train.py: the loader, the passes, the optimizer, metrics and checkpoints."""
