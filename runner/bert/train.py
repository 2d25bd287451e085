"""The training loop."""

import os
import shutil
import signal
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..contract.metrics.rank_times import cheaper_on_one_node, rank_times
from .data.cache import has_input, prepare_input
from .data.holdout import Subset
from .data.inputs import EvalData, eval_rows, training_rows
from .data.rng import derive_seed
from .hardware import dtype_name
from .loop.checkpoints import CheckpointManager, TrainState, load_optimizer, load_state
from .loop.evaluations import Evaluations
from .loop.gradients import SAVE, STOP
from .loop.loader import BatchLoader
from .loop.metrics import MetricsLogger
from .loop.optimizer import learning_rate
from .loop.step import TrainStep
from .model.card import CARD, model_card
from .model.saving import ModelWriter, snapshot
from .session import Session
from .settings import Settings
from .tasks.registry import make_task
from .tasks.task import Task
from .world import World

_EXIT_STOPPED = 128 + signal.SIGTERM
_UNFINISHED_MODEL = "model.tmp"


def train(settings: Settings, world: World) -> int:
    """Train on this rank, from $RANKYARD_CHECKPOINT if that is set. Returns the exit code."""
    resume_from = os.environ.get("RANKYARD_CHECKPOINT")
    checkpoint = Path(resume_from) if resume_from else None
    session = Session(settings, world, checkpoint)
    task = make_task(settings.task, session.model_folder, settings)
    rows, eval_data, model = _open_data_and_model(session, task)
    state, position = load_state(checkpoint) if checkpoint else (TrainState(), None)
    loader = BatchLoader(rows, settings, world, state.step, position)
    total_steps = loader.total_steps

    dtype = session.dtype(model, training=True)
    forward = session.forward_pass(model, task, training=True)
    train_step = TrainStep(forward, settings, world, dtype)
    optimizer, totals = train_step.optimizer, train_step.reducer.totals
    if checkpoint:
        load_optimizer(checkpoint, optimizer)
    evaluations = Evaluations(session, session.forward_pass(model, task), eval_data, loader) if eval_data else None
    best = evaluations.best if evaluations else None
    writer = ModelWriter(model, task, session.vocabulary, settings, session.inputs[0].layout)
    checkpoints = CheckpointManager(session, model, writer, optimizer, state, loader, best)

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    resuming = f", resuming after step {state.step}" if checkpoint else ""
    world.log(
        f"training {type(model).__name__} on {len(rows):,} rows: {total_steps:,} steps of "
        f"{settings.batch_size}, on {world.size} x {world.device.type} in {dtype_name(dtype)}{resuming}"
    )
    world.all_gather(None)  # The clock starts when every rank is ready.
    metrics = MetricsLogger(world, session.folder, state, total_steps, may_overflow=optimizer.scales_loss)

    def stop() -> int:
        checkpoints.save()
        checkpoints.wait()
        world.log(f"stopped by a signal; checkpoints/step-{state.step} is saved")
        return _EXIT_STOPPED

    first_step = state.step + 1
    batches = loader.batch_generator(first_step)
    step = state.step
    while True:
        # A checkpoint comes before its step's evaluation, so a resumed run may have to start with that.
        if evaluations and evaluations.is_due(step):
            metrics.flush()
            if not evaluations.run(step, metrics, stopping):
                return stop()
            if evaluations.best.is_kept and evaluations.best.step == step:
                checkpoints.save()
        if step >= total_steps or (evaluations and evaluations.is_out_of_patience):
            break

        step += 1
        metrics.start_step()
        data = next(batches)
        metrics.end_phase("data")

        train_step.backward(data, derive_seed(settings.seed, "dropout", step, world.rank))
        totals[STOP].fill_(stopping.is_set())
        totals[SAVE].fill_(world.rank == 0 and checkpoints.is_due())
        metrics.end_phase("compute")

        lr = learning_rate(settings, *loader.schedule(step))
        grad_norm = train_step.update(lr, metrics.end_phase)
        metrics.end_step(step, lr, totals, grad_norm)

        is_last = step == total_steps
        is_scheduled = settings.checkpoint_every and step % settings.checkpoint_every == 0
        if metrics.stop_requested or metrics.save_requested or is_last or is_scheduled:
            metrics.flush()  # This checks the newest loss, so no checkpoint follows a broken step.
            metrics.save_requested = False
            checkpoints.save()
        if metrics.stop_requested and not is_last:
            return stop()

    checkpoints.save()
    chosen: dict[str, Any] = {}
    if evaluations:
        if not (evaluation := evaluations.of_model(step, metrics, stopping)):
            return stop()
        chosen = evaluations.conclude(step, evaluation)
        session.write_mistakes(evaluation.mistakes)
    checkpoints.wait()
    ranks = world.all_gather({"rank": world.rank, **metrics.phase_seconds})
    if world.rank == 0:
        writer.write((best and best.weights) or snapshot(model.state_dict()), session.folder / _UNFINISHED_MODEL)
    speed = state.tokens / state.seconds
    summary = session.summary(
        task=task.name,
        steps=state.step,
        first_loss=state.first_loss,
        last_loss=state.last_loss,
        tokens=state.tokens,
        tokens_per_second=speed,
        precision=dtype_name(dtype),
        kernels=forward.kernels,
        ranks=ranks,
        **_if_one_node_is_cheaper(ranks),
        **chosen,
    )
    if world.rank == 0:
        _finish_model(session.folder, model_card(settings, summary))
    session.write_summary(summary)
    if first_step > total_steps:
        world.log(f"no step was left to train: the checkpoint is at step {state.step:,} of {total_steps:,}")
        return 0
    world.log(
        f"trained {state.step:,} steps: loss {state.first_loss:.4f} to {state.last_loss:.4f}, {speed:,.0f} tokens/s"
    )
    return 0


def _open_data_and_model(session: Session, task: Task) -> tuple[Subset, EvalData | None, Any]:
    """The data gives a new model its labels, and the model's labels then decide which rows fit."""
    settings, vocabulary = session.settings, session.vocabulary
    names = ["data", "eval_data"] if has_input("eval_data") else ["data"]
    data, *for_eval = inputs = [prepare_input(name, task, vocabulary, settings) for name in names]
    if not session.checkpoint:
        task.adapt_to(data.facts)
    model = session.open_for_training(task).train()
    rows, eval_data = training_rows(data, task, vocabulary, settings)
    if for_eval:
        eval_data = eval_rows(for_eval[0], task, vocabulary, settings, trained_on=data)
    session.say_what_was_read([each.facts for each in inputs])
    return rows, eval_data, model


def _if_one_node_is_cheaper(ranks: list[dict[str, Any]]) -> dict[str, Any]:
    estimate = cheaper_on_one_node(rank_times({"ranks": ranks}), int(os.environ.get("RANKYARD_NODES", 1)))
    return {"on_one_node": asdict(estimate)} if estimate else {}


def _finish_model(run_folder: Path, card: str) -> None:
    (run_folder / _UNFINISHED_MODEL / CARD).write_text(card)
    shutil.rmtree(run_folder / "model", ignore_errors=True)
    (run_folder / _UNFINISHED_MODEL).rename(run_folder / "model")
