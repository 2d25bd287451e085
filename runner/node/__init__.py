"""Runs on each node. It uses only the standard library and boto3, so any image with Python and Open MPI works."""
