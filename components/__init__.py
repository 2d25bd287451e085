"""Pulumi components, each usable alone."""
