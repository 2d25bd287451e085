"""A run's metrics as TensorBoard event files."""

from pathlib import Path

from ..errors import missing_extra
from .facts import RunFacts


def write_events(run: RunFacts, folder: Path) -> Path:
    """Every point of every curve, in a sub-folder for the run. Writing it again replaces the earlier file."""
    try:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary
        from tensorboardX.record_writer import RecordWriter
    except ImportError:
        raise missing_extra("tensorboard", "--tensorboard") from None

    path = folder.resolve() / Path(run.id).name / "events.out.tfevents.rankyard"
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = RecordWriter(str(path))
    writer.write(Event(wall_time=run.created, file_version="brain.Event:2").SerializeToString())
    for name, curve in run.metrics.curves.items():
        for step, value in zip(curve.steps, curve.values, strict=True):
            summary = Summary(value=[Summary.Value(tag=name, simple_value=value)])
            writer.write(Event(wall_time=run.created, step=int(step), summary=summary).SerializeToString())
    writer.close()
    return path.parent
