"""Runs in the ECS service: one model behind HTTP and a queue."""
