"""The model's tokenizer, and where its special tokens go."""

from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import RankyardError
from ..model_files import folder_reader, tokenizer_fingerprint


class Template:
    """The special tokens around one text, or around a pair. It is learned from an encoding of a sample."""

    def __init__(self, sample: Any) -> None:
        # Each part is a text's number with its one type id, or None with a run of special tokens and their type ids.
        self._parts: list[tuple[int | None, list[int], list[int]]] = []
        tokens = zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True)
        for text, run in groupby(tokens, key=lambda token: token[0]):
            _, ids, type_ids = (list(column) for column in zip(*run, strict=True))
            self._parts.append((text, ids, type_ids if text is None else type_ids[:1]))
        self.special_count: int = sample.sequence_ids.count(None)
        self.text_start: int = sample.sequence_ids.index(0)
        self.has_types = any(sample.type_ids)

    def fill(self, *texts: list[int]) -> list[int]:
        filled = []
        for text, ids, _ in self._parts:
            filled += ids if text is None else texts[text]
        return filled

    def type_ids(self, *lengths: int) -> list[int]:
        """For texts with these numbers of tokens."""
        found = []
        for text, _, type_ids in self._parts:
            found += type_ids if text is None else type_ids * lengths[text]
        return found


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer

        self.folder = folder
        self.fingerprint = tokenizer_fingerprint(folder_reader(folder))
        try:
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except Exception as error:  # The tokenizers library raises plain Exceptions.
            raise RankyardError(f"The model's tokenizer does not open: {error}") from None
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            raise RankyardError(
                f"The model's tokenizer, {type(self.tokenizer).__name__}, is not a fast one. Choose another --model."
            )
        # The Rust tokenizer is used directly, as its Python wrapper costs more than a small model's forward pass.
        original = self.tokenizer.backend_tokenizer
        self.backend: Any = type(original).from_str(original.to_str())
        self.backend.no_padding()
        self.backend.no_truncation()
        self.single = Template(self.backend.encode("a"))
        self.pair = Template(self.backend.encode("a", "a"))
        self.sends_types = "token_type_ids" in self.tokenizer.model_input_names
        self.size = len(self.tokenizer)
        self._unknown_id: int = -1 if self.tokenizer.unk_token_id is None else self.tokenizer.unk_token_id
        self.pad_id: int = self.tokenizer.pad_token_id or 0

    @cached_property
    def cls_id(self) -> int:
        return self._special_id("cls", "start")

    @cached_property
    def sep_id(self) -> int:
        return self._special_id("sep", "separator")

    @cached_property
    def mask_id(self) -> int:
        return self._special_id("mask", "mask")

    def _special_id(self, name: str, what: str) -> int:
        found = getattr(self.tokenizer, f"{name}_token_id")
        if found is None:
            raise RankyardError(
                f"The model's tokenizer, {type(self.tokenizer).__name__}, has no {what} token, which masked LM needs. "
                "Choose another --model."
            )
        return int(found)

    @cached_property
    def is_special(self) -> NDArray[np.bool_]:
        found = np.zeros(self.size, bool)
        found[self.tokenizer.all_special_ids] = True
        return found

    @cached_property
    def regular_ids(self) -> NDArray[np.int64]:
        return np.flatnonzero(~self.is_special)

    @cached_property
    def continues_word(self) -> NDArray[np.bool_]:
        """For each id, whether its token goes on with the word before it."""
        prefix = getattr(self.backend.model, "continuing_subword_prefix", None)
        found = np.zeros(self.size, bool)
        for token, token_id in self.backend.get_vocab(with_added_tokens=False).items():
            if prefix:
                found[token_id] = token.startswith(prefix)
            else:  # BPE and SentencePiece mark a word's start instead. Ċ is BPE's line break.
                found[token_id] = token[:1].isalnum() and not token.startswith(("Ġ", "Ċ"))
        return found & ~self.is_special

    def is_mostly_unknown(self, ids: list[int]) -> bool:
        """Whether the model sees little of a text but the token for what it lacks, as with another script."""
        return 2 * ids.count(self._unknown_id) > len(ids) - self.single.special_count

    def tokenize(self, texts: list[str]) -> list[Any]:
        """Each text's whole encoding, with no special tokens and no offsets."""
        return list(self.backend.encode_batch_fast(texts, add_special_tokens=False))
