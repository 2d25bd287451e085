"""What looks after a stack's runs and its bill."""
