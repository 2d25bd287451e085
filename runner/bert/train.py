"""The training loop."""

import os
import shutil
import signal
import threading
from pathlib import Path
from typing import Any

import torch

from .data.cache import has_input, prepare_input
from .data.chance import key_for
from .data.labels import training_labels
from .evaluate import describe, score
from .hardware import dtype_name
from .loop.checkpoints import Checkpoints, State, restore
from .loop.feed import Feed
from .loop.gradients import SAVE, STOP, Gradients
from .loop.journal import Journal
from .loop.optimizer import Optimizer, learning_rate
from .loop.passes import Passes
from .model.saving import ModelWriter, snapshot
from .session import Session
from .settings import Settings
from .world import World


def train(settings: Settings, world: World) -> int:
    """Returns the exit code."""
    checkpoint = Path(found) if (found := os.environ.get("RANKYARD_CHECKPOINT")) else None
    session = Session(settings, world, checkpoint)
    shards = prepare_input("data", session.vocabulary, settings)
    eval_shards = prepare_input("eval_data", session.vocabulary, settings) if has_input("eval_data") else []
    is_masked_lm = settings.task == "mlm"
    found_labels = (name for shard in shards for name in shard.labels)
    labels = None if is_masked_lm else training_labels(found_labels, session.known_labels)
    model = session.open_model(labels, fresh=settings.from_scratch and not checkpoint).train()
    feed = Feed(session.dataset(shards, model), settings, world)
    eval_data = session.dataset(eval_shards, model) if eval_shards else None

    dtype = session.dtype(training=True)
    parameters = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
    gradients = Gradients(list(parameters.values()), world)
    optimizer = Optimizer(parameters, gradients, settings, scales=dtype == torch.float16)
    passes = Passes(session.network(model, is_masked_lm=is_masked_lm, training=True), gradients, optimizer.loss_scale)
    scorer = session.network(model, is_masked_lm=is_masked_lm)
    writer = ModelWriter(model, session.vocabulary, settings)
    checkpoints = Checkpoints(session.folder / "checkpoints", model, writer, optimizer, settings.keep_checkpoints)
    state = restore(checkpoint, optimizer) if checkpoint else State()

    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    world.say(
        f"training {type(model).__name__} on {len(feed.data):,} rows: {feed.steps:,} steps of {settings.batch_size}, "
        f"on {world.size} x {world.device.type} in {dtype_name(dtype)}"
        + (f", resuming after step {state.step}" if checkpoint else "")
    )
    world.gather(None)  # The clock starts when every rank is ready.
    journal = Journal(world, session.folder, state, feed.steps, may_overflow=optimizer.scales)

    def evaluate() -> dict[str, Any] | None:
        result = score(scorer, eval_data, world, session.rows_per_pass, stopping) if eval_data else None
        if result:
            journal.write({"step": state.step, "eval": result})
            world.say(f"after step {state.step}: {describe(result)}")
        return result

    coming = feed.after(state.step)
    for step in range(state.step + 1, feed.steps + 1):
        journal.mark()
        batches = next(coming)
        journal.mark("data")

        gradients.clear()
        passes.run(batches, key_for(settings.seed, "dropout", step, world.rank))
        gradients.totals[STOP].fill_(stopping.is_set())
        gradients.totals[SAVE].fill_(world.rank == 0 and checkpoints.is_due())
        journal.mark("compute")

        gradients.finish()
        journal.mark("communication")

        rate = learning_rate(settings, step, feed.steps)
        journal.add(step, rate, gradients.totals, optimizer.step(rate))

        if journal.stop or journal.save or step == feed.steps or _every(settings.checkpoint_every, step):
            journal.catch_up()  # This checks the newest loss, so no checkpoint follows a broken step.
            journal.save = False
            if world.rank == 0:
                checkpoints.save(state)
        if journal.stop and step < feed.steps:
            checkpoints.wait()
            world.say(f"stopped by a signal; checkpoints/step-{step} is saved")
            return 128 + signal.SIGTERM
        if _every(settings.eval_every, step) and step < feed.steps:
            journal.catch_up()
            evaluate()

    result = evaluate()
    checkpoints.wait()
    if eval_data and not result:
        return 128 + signal.SIGTERM
    ranks = world.gather({"rank": world.rank, **journal.seconds})
    if world.rank == 0:
        writer.write(snapshot(model.state_dict()), session.folder / "model.tmp")
        shutil.rmtree(session.folder / "model", ignore_errors=True)
        (session.folder / "model.tmp").rename(session.folder / "model")
    session.write_summary(
        steps=state.step,
        first_loss=state.first_loss,
        last_loss=state.last_loss,
        tokens=state.tokens,
        tokens_per_second=state.tokens / state.seconds,
        precision=dtype_name(dtype),
        ranks=ranks,
        **({"eval": result} if result else {}),
    )
    speed = state.tokens / state.seconds
    world.say(
        f"trained {state.step:,} steps: loss {state.first_loss:.4f} to {state.last_loss:.4f}, {speed:,.0f} tokens/s"
    )
    return 0


def _every(interval: int | None, step: int) -> bool:
    return interval is not None and step % interval == 0
