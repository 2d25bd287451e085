"""Hugging Face Trainer on the same rows as rankyard. Its last line of output is JSON."""

import argparse
import csv
import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers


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
        tokens = [int(count) for count in self.tokens_by_step]
        return {"speed": sum(tokens) / (end - start), "steady": sum(tokens[self.warm_steps :]) / (end - warm)}


def packed_rows(path: Path, tokenizer: Any, length: int) -> list[dict[str, Any]]:
    """Full rows with no padding, which is Trainer's quickest way as well as ours."""
    lines = [line for line in path.read_text().splitlines() if line.strip()]
    start, end = tokenizer.cls_token_id, tokenizer.sep_token_id
    stream = []
    for ids in tokenizer(lines, add_special_tokens=False)["input_ids"]:
        stream += [*ids, end]
    firsts = range(0, len(stream) - length, length - 2)
    rows = (torch.tensor([start, *stream[first : first + length - 2], end]) for first in firsts)
    return [{"input_ids": ids, "special_tokens_mask": (ids == start) | (ids == end)} for ids in rows]


def labelled_rows(path: Path, tokenizer: Any, length: int) -> list[dict[str, Any]]:
    with path.open(newline="") as file:
        table = list(csv.DictReader(file))
    names = sorted({row["category"] for row in table})
    encoded = tokenizer([row["text"] for row in table], truncation=True, max_length=length)["input_ids"]
    return [{"input_ids": ids, "label": names.index(row["category"])} for ids, row in zip(encoded, table, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("task", "model", "data", "output", "settings"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("max-steps", "batch-size", "max-length", "warm-steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    collator: Any
    if options.task == "mlm":
        rows = packed_rows(Path(options.data), tokenizer, options.max_length)
        model = transformers.AutoModelForMaskedLM.from_pretrained(options.model)
        collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    else:
        rows = labelled_rows(Path(options.data), tokenizer, options.max_length)
        labels = len({row["label"] for row in rows})
        model = transformers.AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=labels)
        collator = transformers.DataCollatorWithPadding(tokenizer)

    tokens_by_step = []

    class Counting(transformers.Trainer):
        def training_step(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            mask = inputs.get("attention_mask")
            tokens_by_step.append(inputs["input_ids"].numel() if mask is None else mask.sum())
            return super().training_step(model, inputs, *arguments, **keywords)

    def collate(batch: list[dict[str, Any]]) -> Any:
        inputs = collator(batch)
        if options.task == "mlm":  # No row has padding, and without a mask Trainer gets its fastest attention.
            inputs.pop("attention_mask", None)
        return inputs

    arguments = transformers.TrainingArguments(
        output_dir=options.output,
        max_steps=options.max_steps,
        per_device_train_batch_size=options.batch_size,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        use_cpu=not torch.cuda.is_available(),
        **json.loads(options.settings),
    )
    clock = Clock(tokens_by_step, options.warm_steps)
    trainer = Counting(model, arguments, collate, rows, callbacks=[clock])
    trainer.train()
    trainer.save_model()
    print(json.dumps(clock.speeds()))


if __name__ == "__main__":
    main()
