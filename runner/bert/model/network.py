"""The forward pass: a quick one for the stock models, and any other model's own."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..data.datasets import IGNORED
from .batch import Batch
from .operations import Operations
from .parts import Layer, Parts


class StockNetwork:
    """What transformers computes, on the same weights, without the work that no output depends on."""

    def __init__(self, model: Any, parts: Parts, operations: Operations) -> None:
        self.model, self.parts, self.operations = model, parts, operations
        self.is_masked_lm = model.get_output_embeddings() is not None

    def reseed(self, key: int) -> None:
        self.operations.reseed(key)

    def logits(self, batch: Batch) -> Tensor:
        return self.operations.linear(self._features(batch), self.parts.output).float()

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's targets."""
        if self.is_masked_lm:
            return self.operations.vocabulary_loss(self._features(batch), self.parts.output, batch.labels)
        return functional.cross_entropy(self.logits(batch), batch.labels, reduction="sum")

    def _features(self, batch: Batch) -> Tensor:
        x = self._embed(batch)
        for layer in self.parts.layers:
            x = self._layer(x, layer, batch)
        for step in self.parts.head:
            if isinstance(step, nn.Linear):
                x = self.operations.linear(x, step)
            else:
                x = self.operations.norm(x, step) if isinstance(step, nn.LayerNorm) else step(x)
        return x

    def _embed(self, batch: Batch) -> Tensor:
        tables, first = self.parts.embeddings, self.parts.first_position
        words = tables.word_embeddings
        # On a CPU, a sparse gradient saves filling and adding a table of zeros as large as the vocabulary.
        x = functional.embedding(batch.ids, words.weight, words.padding_idx, sparse=not batch.ids.is_cuda)
        shared = tables.position_embeddings.weight[first : first + batch.ids.shape[1]]
        if hasattr(tables, "token_type_embeddings"):
            types = tables.token_type_embeddings.weight
            shared = shared + types[0]
            if batch.types is not None and len(types) > 1:
                x = x + batch.types[..., None] * (types[1] - types[0])
        x = (x + shared).flatten(0, 1)
        x = self.operations.norm(x if batch.kept is None else x.index_select(0, batch.kept), tables.LayerNorm)
        return self.operations.dropout(x, self._rate(tables.dropout.p))

    def _layer(self, x: Tensor, layer: Layer, batch: Batch) -> Tensor:
        do = self.operations
        weight = torch.cat([part.weight for part in layer.query_key_value])
        qkv, x = do.project(x, weight, torch.cat([part.bias for part in layer.query_key_value]))
        if batch.kept is not None:
            qkv = qkv.new_zeros(batch.ids.numel(), qkv.shape[1]).index_copy_(0, batch.kept, qkv)
        is_last = layer is self.parts.layers[-1]  # Of its outputs, only those that the head reads matter.
        mixed = do.attend(qkv, batch, self.parts.heads, self._rate(layer.attention_dropout), only_chosen=is_last)
        if is_last:
            x = x.index_select(0, batch.chosen if batch.kept is None else torch.searchsorted(batch.kept, batch.chosen))
        elif batch.kept is not None:
            mixed = mixed.index_select(0, batch.kept)
        x = do.add_norm(mixed, layer.mix, self._rate(layer.mix_dropout), x, layer.mix_norm)
        wide, x = do.expand(x, layer.expand, layer.activation)
        return do.add_norm(wide, layer.contract, self._rate(layer.contract_dropout), x, layer.contract_norm)

    def _rate(self, dropout: float) -> float:
        return dropout if self.model.training else 0.0


class OwnNetwork:
    """A model's own forward pass, and its own loss if it returns one."""

    def __init__(self, model: Any, dtype: torch.dtype, is_masked_lm: bool) -> None:
        self.model, self.dtype, self.is_masked_lm = model, dtype, is_masked_lm
        self._accepted = inspect.signature(model.forward).parameters

    def reseed(self, key: int) -> None:
        """It draws from torch's generators alone."""

    def logits(self, batch: Batch) -> Tensor:
        return self._chosen(self._forward(batch, None), batch)

    def loss(self, batch: Batch) -> Tensor:
        labels = batch.labels
        if self.is_masked_lm:
            unlabelled = torch.full_like(batch.ids, IGNORED).flatten()
            labels = unlabelled.scatter_(0, batch.chosen, labels).view_as(batch.ids)
        output = self._forward(batch, labels)
        if (mean := output.get("loss")) is not None:
            total: Tensor = mean.float() * batch.targets
            return total
        return functional.cross_entropy(self._chosen(output, batch), batch.labels, reduction="sum")

    def _forward(self, batch: Batch, labels: Tensor | None) -> Any:
        offered = {"attention_mask": batch.is_real().long(), "token_type_ids": batch.types, "labels": labels}
        takes_any = any(found.kind is found.VAR_KEYWORD for found in self._accepted.values())
        inputs = {key: value for key, value in offered.items() if value is not None}
        inputs = {key: value for key, value in inputs.items() if takes_any or key in self._accepted}
        with torch.autocast(batch.ids.device.type, self.dtype, enabled=self.dtype != torch.float32):
            output = self.model(input_ids=batch.ids, **inputs)
        if isinstance(output, Tensor):
            return {"logits": output}
        if isinstance(output, tuple):
            return dict(zip(("loss", "logits") if output[0].ndim == 0 else ("logits",), output, strict=False))
        return output

    def _chosen(self, output: Any, batch: Batch) -> Tensor:
        logits: Tensor = output["logits"]
        return (logits.flatten(0, 1).index_select(0, batch.chosen) if self.is_masked_lm else logits).float()


Network = StockNetwork | OwnNetwork
