"""Tokenises data ahead of training. The nodes have their own files, so no rank waits for another."""

import os
from pathlib import Path

from .data.cache import has_input, prepare_input
from .data.vocabulary import Vocabulary
from .settings import Settings, flag


def prepare(settings: Settings) -> int:
    vocabulary = Vocabulary(Path(os.environ["RANKYARD_INPUT_MODEL"]))
    shared_out = "RANKYARD_PREPARED_DATA" in os.environ
    for name in filter(has_input, ("data", "eval_data")):
        shards = prepare_input(name, vocabulary, settings, may_be_empty=shared_out)
        rows, tokens = sum(shard.row_count for shard in shards), sum(shard.token_count for shard in shards)
        if shared_out or os.environ.get("RANK", "0") == "0":
            print(f"{flag(name)} is prepared: files {len(shards):,}, rows {rows:,}, tokens {tokens:,}", flush=True)
    return 0
