"""The training loop."""

import os
import shutil
import signal
import threading
from pathlib import Path
from typing import Any

import torch

from .data.cache import has_input, prepare_input
from .data.labels import training_labels
from .data.rng import derive_seed
from .evaluate import evaluate_dataset, format_result
from .hardware import dtype_name
from .loop.checkpoints import CheckpointManager, TrainState, load_checkpoint
from .loop.forward_backward import ForwardBackward
from .loop.gradients import SAVE, STOP, GradientReducer
from .loop.loader import BatchLoader
from .loop.metrics import MetricsLogger
from .loop.optimizer import Optimizer, learning_rate
from .model.saving import ModelWriter, snapshot
from .session import Session
from .settings import Settings
from .world import World

_EXIT_STOPPED = 128 + signal.SIGTERM


def train(settings: Settings, world: World) -> int:
    """Train on this rank, from $RANKYARD_CHECKPOINT if that is set. Returns the exit code."""
    resume_from = os.environ.get("RANKYARD_CHECKPOINT")
    checkpoint = Path(resume_from) if resume_from else None
    session = Session(settings, world, checkpoint)
    shards = prepare_input("data", session.vocabulary, settings)
    eval_shards = prepare_input("eval_data", session.vocabulary, settings) if has_input("eval_data") else []
    is_masked_lm = settings.task == "mlm"
    found_labels = (name for shard in shards for name in shard.labels)
    labels = None if is_masked_lm else training_labels(found_labels, session.known_labels)
    model = session.open_model(labels, from_scratch=settings.from_scratch and not checkpoint).train()
    loader = BatchLoader(session.dataset(shards, model), settings, world)
    eval_dataset = session.dataset(eval_shards, model) if eval_shards else None
    total_steps = loader.total_steps

    dtype = session.dtype(training=True)
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    reducer = GradientReducer(list(parameters.values()), world)
    optimizer = Optimizer(parameters, reducer, settings, scales_loss=dtype == torch.float16)
    train_forward = session.forward_pass(model, is_masked_lm=is_masked_lm, training=True)
    forward_backward = ForwardBackward(train_forward, reducer, optimizer.loss_scale)
    eval_forward = session.forward_pass(model, is_masked_lm=is_masked_lm)
    writer = ModelWriter(model, session.vocabulary, settings)
    checkpoints = CheckpointManager(session.folder / "checkpoints", model, writer, optimizer, settings.keep_checkpoints)
    state = load_checkpoint(checkpoint, optimizer) if checkpoint else TrainState()

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    resuming = f", resuming after step {state.step}" if checkpoint else ""
    world.log(
        f"training {type(model).__name__} on {len(loader.dataset):,} rows: {total_steps:,} steps of "
        f"{settings.batch_size}, on {world.size} x {world.device.type} in {dtype_name(dtype)}{resuming}"
    )
    world.all_gather(None)  # The clock starts when every rank is ready.
    metrics = MetricsLogger(world, session.folder, state, total_steps, may_overflow=optimizer.scales_loss)

    def evaluate() -> dict[str, Any] | None:
        if not eval_dataset:
            return None
        result = evaluate_dataset(eval_forward, eval_dataset, world, session.micro_batch_size, stopping)
        if result:
            metrics.write({"step": state.step, "eval": result})
            world.log(f"after step {state.step}: {format_result(result)}")
        return result

    first_step = state.step + 1
    batches = loader.batch_generator(first_step)
    for step in range(first_step, total_steps + 1):
        metrics.start_step()
        micro_batches = next(batches)
        metrics.end_phase("data")

        reducer.zero_grad()
        forward_backward.run(micro_batches, derive_seed(settings.seed, "dropout", step, world.rank))
        reducer.totals[STOP].fill_(stopping.is_set())
        reducer.totals[SAVE].fill_(world.rank == 0 and checkpoints.is_due())
        metrics.end_phase("compute")

        reducer.finish_all_reduce()
        metrics.end_phase("communication")

        lr = learning_rate(settings, step, total_steps)
        grad_norm = optimizer.step(lr)
        metrics.end_step(step, lr, reducer.totals, grad_norm)

        is_last = step == total_steps
        if metrics.stop_requested or metrics.save_requested or is_last or _is_due(step, settings.checkpoint_every):
            metrics.flush()  # This checks the newest loss, so no checkpoint follows a broken step.
            metrics.save_requested = False
            if world.rank == 0:
                checkpoints.save(state)
        if metrics.stop_requested and not is_last:
            checkpoints.wait()
            world.log(f"stopped by a signal; checkpoints/step-{step} is saved")
            return _EXIT_STOPPED
        if _is_due(step, settings.eval_every) and not is_last:
            metrics.flush()
            evaluate()

    result = evaluate()
    checkpoints.wait()
    if eval_dataset and not result:
        return _EXIT_STOPPED
    ranks = world.all_gather({"rank": world.rank, **metrics.phase_seconds})
    if world.rank == 0:
        writer.write(snapshot(model.state_dict()), session.folder / "model.tmp")
        shutil.rmtree(session.folder / "model", ignore_errors=True)
        (session.folder / "model.tmp").rename(session.folder / "model")
    speed = state.tokens / state.seconds
    summary: dict[str, Any] = {
        "steps": state.step,
        "first_loss": state.first_loss,
        "last_loss": state.last_loss,
        "tokens": state.tokens,
        "tokens_per_second": speed,
        "precision": dtype_name(dtype),
        "ranks": ranks,
    }
    if result:
        summary["eval"] = result
    session.write_summary(**summary)
    if first_step > total_steps:
        world.log(f"no step was left to train: the checkpoint is at step {state.step:,} of {total_steps:,}")
        return 0
    world.log(
        f"trained {state.step:,} steps: loss {state.first_loss:.4f} to {state.last_loss:.4f}, {speed:,.0f} tokens/s"
    )
    return 0


def _is_due(step: int, interval: int | None) -> bool:
    return interval is not None and step % interval == 0
