"""Where the emulator's nodes run, and where their images are kept. tests/support/docker.py sets the variables."""

import os


def network() -> str:
    return os.environ.get("EMULATOR_NETWORK", "offline-vpc")


def label() -> str:
    """On every container, so that a run's leftovers can be told from another's."""
    return f"offline-emulator={network()}"


def registry() -> str:
    return os.environ.get("EMULATOR_REGISTRY", "127.0.0.1:5000")
