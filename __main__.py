"""One environment: a network, a registry, a bucket, Batch pools and, if configured, a GPU fleet with a service."""

from rankyard import components as ry

environment = ry.build_environment()
