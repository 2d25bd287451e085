"""What the training loop in train.py is made of."""
