"""Reconciles runs while no client is attached: in a stack's Lambda function, and in the scheduler on this machine."""
