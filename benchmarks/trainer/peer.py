"""Hugging Face Trainer on the same rows as rankyard. Its last line of output is JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from .peer_tasks import PEERS


class Clock(transformers.TrainerCallback):
    """Times the loop, and the part of it after the warm-up steps, with the tokens that each trained on."""

    def __init__(self, tokens_by_step: Any, warm_steps: int) -> None:
        self.tokens_by_step, self.warm_steps = tokens_by_step, warm_steps
        self.times: list[float] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.times.append(time.perf_counter())

    def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
        if state.global_step in (self.warm_steps, state.max_steps):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())

    def speeds(self) -> dict[str, float]:
        start, warm, end = self.times
        counts = torch.tensor([int(count) for count in self.tokens_by_step])
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(counts)
        tokens = counts.tolist()
        return {"speed": sum(tokens) / (end - start), "steady": sum(tokens[self.warm_steps :]) / (end - warm)}


def real_tokens(inputs: dict[str, Any]) -> Any:
    """A batch of pairs has a mask for each column, a packed one has none, and a reranker's has only texts."""
    masks = [mask for name, mask in inputs.items() if name.endswith("attention_mask")]
    return sum(mask.sum() for mask in masks) if masks else inputs["input_ids"].numel() if "input_ids" in inputs else 0


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("task", "model", "output"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("batch-size", "max-length"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--eval-data", type=Path, help="print the metrics on these rows, instead of the speed")
    parser.add_argument("--max-steps", type=int, default=-1)
    parser.add_argument("--warm-steps", type=int, default=1)
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--seed", type=int, default=42)
    parser.add_argument("--settings", type=json.loads, default={}, help="more of TrainingArguments, as JSON")
    options = parser.parse_args()
    transformers.set_seed(options.seed)  # Before the new head is made.
    task = PEERS[options.task](options.model, options.data, options.max_length)
    tokens_by_step = []

    class Counting(transformers.Trainer):
        def training_step(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            tokens_by_step.append(real_tokens(inputs))
            return super().training_step(model, inputs, *arguments, **keywords)

    arguments = transformers.TrainingArguments(
        output_dir=options.output,
        max_steps=options.max_steps,
        num_train_epochs=options.epochs,
        learning_rate=options.learning_rate,
        seed=options.seed,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        use_cpu=not torch.cuda.is_available(),
        **options.settings,
    )
    clock = Clock(tokens_by_step, options.warm_steps)
    trainer = Counting(task.model, arguments, task.collate, task.rows(options.data), callbacks=[clock])
    trainer.train()
    task.save(trainer)
    print(json.dumps(task.metrics(trainer, options.eval_data) if options.eval_data else clock.speeds()))


if __name__ == "__main__":
    main()
