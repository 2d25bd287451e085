"""The forward pass: an optimised one for the stock models, and a wrapper around any other model's own."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from ..data.examples import IGNORE_INDEX
from ..hardware import dtype_name
from ..tasks.task import Task
from .batch import Batch
from .encoder import Encoder
from .operations import Operations


class OptimizedForward:
    """Computes what transformers does, on the same weights, without the work that no output depends on."""

    def __init__(self, encoder: Encoder, task: Task, operations: Operations) -> None:
        self.model = encoder.model
        self.task = task
        self.encoder = encoder
        self.operations = operations
        self.kernels, self.precision = operations.name, operations.precision

    def manual_seed(self, seed: int) -> None:
        """Seed the dropout that does not draw from torch's generators."""
        self.operations.manual_seed(seed)

    def logits(self, batch: Batch) -> Tensor:
        """[outputs, classes], in fp32. A bare encoder gives its hidden states. Those at padding mean nothing."""
        x = self._features(batch)
        if self.encoder.output is not None:
            x = self.operations.linear(x, self.encoder.output)
        if batch.output_indices is None:
            x = batch.with_padding(x)
        return x.float()

    def loss(self, batch: Batch) -> Tensor:
        """The task's loss, summed over the batch's targets."""
        if self.task.head == "MaskedLM" and self.encoder.output is not None:
            return self.operations.linear_cross_entropy(self._features(batch), self.encoder.output, batch.labels)
        return self.task.training_loss(self.logits(batch), batch)

    def _features(self, batch: Batch) -> Tensor:
        """The input of the model's last linear layer, at the batch's outputs."""
        x = self.encoder.hidden_states(batch, self.operations)
        for module in self.encoder.head:
            if isinstance(module, nn.Linear):
                x = self.operations.linear(x, module)
            elif isinstance(module, nn.LayerNorm):
                x = self.operations.layer_norm(x, module)
            else:
                x = module(x)
        return x


class ModelForward:
    """Calls the model's own `forward`. A model from a zoo may also return its own loss, which is then used."""

    kernels = Operations.name

    def __init__(self, model: Any, task: Task, dtype: torch.dtype, from_zoo: bool) -> None:
        self.model = model
        self.task = task
        self.dtype, self.precision = dtype, dtype_name(dtype)
        self.from_zoo = from_zoo
        self._parameters = inspect.signature(model.forward).parameters
        self._takes_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self._parameters.values())

    def manual_seed(self, seed: int) -> None:
        """Does nothing, as the model draws only from torch's generators."""

    def logits(self, batch: Batch) -> Tensor:
        """[outputs, classes], in fp32. A bare encoder gives its hidden states. Those at padding mean nothing."""
        if self.task.head != "MaskedLM" or self.from_zoo:
            return self._output_logits(self._call_model(batch, None), batch)

        def keep_outputs(_module: Any, _inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state.flatten(0, -2)[batch.output_indices][None]

        # The head then scores the vocabulary only at the masks.
        with self.model.base_model.register_forward_hook(keep_outputs):
            logits: Tensor = self._call_model(batch, None)["logits"]
        return logits[0].float()

    def loss(self, batch: Batch) -> Tensor:
        """The loss, summed over the batch's targets."""
        if not self.from_zoo or not self.task.has_usual_loss:
            return self.task.training_loss(self.logits(batch), batch)
        output = self._call_model(batch, self._labels_for_model(batch))
        if (mean := output.get("loss")) is not None:
            total: Tensor = mean.float() * batch.num_targets
            return total
        return self.task.training_loss(self._output_logits(output, batch), batch)

    def _labels_for_model(self, batch: Batch) -> Tensor:
        """The targets in the shape that transformers' models take."""
        labels = batch.labels
        if self.task.head == "MaskedLM" and batch.output_indices is not None:
            labels = torch.full_like(batch.input_ids, IGNORE_INDEX).flatten().scatter_(0, batch.output_indices, labels)
        return labels.view(len(batch.input_ids), -1).squeeze(1)

    def _call_model(self, batch: Batch, labels: Tensor | None) -> Any:
        """The model's output as a mapping, with `logits` and perhaps `loss`."""
        optional: dict[str, Any] = {
            "attention_mask": batch.attention_mask().long(),
            "token_type_ids": batch.token_type_ids,
            "labels": labels,
        }
        optional |= {} if self.from_zoo else {"return_dict": True}  # Whatever its configuration says.
        inputs = {name: value for name, value in optional.items() if value is not None and self._accepts(name)}
        with torch.autocast(batch.input_ids.device.type, self.dtype, enabled=self.dtype != torch.float32):
            output = self.model(input_ids=batch.input_ids, **inputs)
        if isinstance(output, Tensor):
            return {"logits": output}
        if isinstance(output, tuple):
            starts_with_loss = output[0].ndim == 0
            names = ["loss", "logits"] if starts_with_loss else ["logits"]
            return dict(zip(names, output, strict=False))
        return output

    def _accepts(self, name: str) -> bool:
        return self._takes_kwargs or name in self._parameters

    def _output_logits(self, output: Any, batch: Batch) -> Tensor:
        logits: Tensor = output["logits"] if "logits" in output else output["last_hidden_state"]
        if logits.ndim == 3:  # It has an output for each token.
            logits = logits.flatten(0, 1)
            if batch.output_indices is not None:
                logits = logits.index_select(0, batch.output_indices)
        return logits.float().view(len(logits), -1)


ForwardPass = OptimizedForward | ModelForward
