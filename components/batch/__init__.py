"""Pools of nodes for jobs, on AWS Batch."""
