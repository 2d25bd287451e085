"""The tokenizer, and the special tokens that batches are built with."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import RankyardError
from ..model_files import folder_reader, tokenizer_fingerprint


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer

        self.folder = folder
        self.fingerprint = tokenizer_fingerprint(folder_reader(folder))
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise RankyardError(f"The model's tokenizer does not open: {error}") from None
        special_ids = [getattr(self.tokenizer, f"{name}_token_id") for name in ("cls", "sep", "pad", "mask")]
        if None in special_ids or not hasattr(self.tokenizer, "backend_tokenizer"):
            raise RankyardError(
                f"The model's tokenizer, {type(self.tokenizer).__name__}, is not like BERT's: it needs a "
                "tokenizer.json or vocabulary with start, separator, padding and mask tokens. Choose another --model."
            )
        self.cls_id, self.sep_id, self.pad_id, self.mask_id = map(int, special_ids)
        self.size = len(self.tokenizer)
        self.is_special = np.zeros(self.size, bool)
        self.is_special[self.tokenizer.all_special_ids] = True
        self.regular_ids = np.flatnonzero(~self.is_special)
        self._encoders: dict[int | None, Callable[[list[Any]], list[Any]]] = {}

    def encoder(self, max_length: int | None) -> Callable[[list[Any]], list[Any]]:
        """A function that encodes texts. With no `max_length` it neither cuts them nor adds special tokens."""
        if max_length not in self._encoders:
            original = self.tokenizer.backend_tokenizer
            tokenizer = type(original).from_str(original.to_str())
            tokenizer.no_padding()
            tokenizer.no_truncation()
            if max_length:
                tokenizer.enable_truncation(max_length)
            self._encoders[max_length] = partial(tokenizer.encode_batch_fast, add_special_tokens=bool(max_length))
        return self._encoders[max_length]
