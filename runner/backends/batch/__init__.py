"""Multi-node jobs on AWS Batch."""
