"""How long the parts of a run wait for each other, in seconds."""

import os
from dataclasses import astuple, dataclass

from ...errors import RankyardError

# These follow from what Batch allows, or from what the user pays for, so they are the same in every run.
KILL_SECONDS = 30  # From Batch's SIGTERM to its SIGKILL.
SHUTDOWN_SECONDS = 26  # Of those, for saving and uploading. The rest is for saying what could not be stored.
CANCEL_SECONDS = 600  # How long the nodes of a cancelled run may take to store their files.
OVERRUN_SECONDS = 120  # How far past its timeout or max_cost a run may go, to store its files.
LAST_UPLOAD_SECONDS = OVERRUN_SECONDS - 30  # The rest is for saying what could not be stored, and exiting.
SAVING_SECONDS = 30  # Kept back from the cost limit, for the last checkpoint and its upload.

RECORD_SECONDS = 10  # The longest time between two of a node's records in the run's folder.
SCALE_VARIABLE = "RANKYARD_TIMEOUT_SCALE"


@dataclass(frozen=True)
class Timeouts:
    """The seconds in which a run notices a fault and stops. They scale together, to rehearse faults quickly."""

    silence: float = 25  # A node that the main node has not heard for this long is lost.
    record: float = RECORD_SECONDS  # How often a node shows in the run's folder that it is alive.
    frozen_here: float = 40  # With no such heartbeat, a node on this machine is killed.
    frozen_on_batch: float = 180  # Likewise. This is well beyond the retries of a call to S3.
    grace: float = 20  # From SIGTERM to SIGKILL of the ranks. Batch allows 30, and the last upload needs the rest.
    fault_grace: float = 5  # After a failure the other ranks mostly wait in a collective, and can save nothing.
    notice_grace: float = 60  # Half of a Spot notice. The upload needs the rest.
    cause: float = 5  # How long the rank that really failed may lag behind those that it brought down.
    after_chief: float = 5  # For workers that end by themselves, a moment after the chief.
    rejoin: float = 30  # For the members of an elastic run, which are running already, to find their main node.
    gather_here: float = 3  # How long an elastic run's nodes wait for others that are on their way.
    gather_on_batch: float = 30
    alone: float = 30  # How long nodes may each train by themselves before the run is stopped.
    upload_retry: float = 1  # The first pause after the last upload has failed. Later ones are longer.

    @classmethod
    def scaled(cls, scale: float) -> "Timeouts":
        return cls(*(scale * seconds for seconds in astuple(cls())))


def requested_scale() -> float:
    """What the submitter's environment asks for. No timeout may grow, as several only just fit within Batch's."""
    text = os.environ.get(SCALE_VARIABLE) or "1"
    try:
        if 0 < (scale := float(text)) <= 1:
            return scale
    except ValueError:
        pass
    raise RankyardError(f"${SCALE_VARIABLE} is {text!r}, but it must be a number above 0 and at most 1. Unset it.")
