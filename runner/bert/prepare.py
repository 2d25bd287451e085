"""Tokenises data ahead of training. The nodes have their own files, so no rank waits for another."""

import os
from pathlib import Path

from .data.cache import has_input, prepare_input
from .data.vocabulary import Vocabulary
from .settings import Settings, flag


def prepare(settings: Settings) -> int:
    vocabulary = Vocabulary(Path(os.environ["RANKYARD_INPUT_MODEL"]))
    # On a stack the files are divided among the nodes, so a node may have none, and each reports its own part.
    on_stack = "RANKYARD_PREPARED_DATA" in os.environ
    for name in ("data", "eval_data"):
        if not has_input(name):
            continue
        shards = prepare_input(name, vocabulary, settings, may_be_empty=on_stack)
        rows = sum(shard.row_count for shard in shards)
        tokens = sum(shard.token_count for shard in shards)
        if on_stack or os.environ.get("RANK", "0") == "0":
            print(f"{flag(name)} is prepared: files {len(shards):,}, rows {rows:,}, tokens {tokens:,}", flush=True)
    return 0
