"""Opens a model's configuration with transformers. It needs no weights, so the client's check comes here too."""

from pathlib import Path
from typing import Any

import transformers

from ...errors import RankyardError
from ..data.vocabulary import Vocabulary
from ..model_files import folder_reader, require_understood

# Earlier releases of transformers acted on these keys, which today's passes over. Each has its usual value, and the
# settings that mark a family which never read it, such as ModernBERT, DeBERTa, MPNet and DistilBERT for positions.
_OWN_POSITIONS = ("rope_parameters", "relative_attention", "relative_attention_num_buckets", "sinusoidal_pos_embds")
_DROPPED_KEYS = {"position_embedding_type": ("absolute", _OWN_POSITIONS), "pruned_heads": ({}, ())}


def open_config(folder: Path) -> Any:
    require_understood(folder_reader(folder))
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # Each kind of bad value has its own, from transformers or from the hub's library.
        raise RankyardError(f"The model does not open: {str(error).splitlines()[0]} Check --model.") from None
    for key, (usual, marks) in _DROPPED_KEYS.items():
        value = getattr(config, key, None)
        if value not in (None, usual) and not any(hasattr(type(config)(), each) for each in (key, *marks)):
            raise RankyardError(
                f"The model has the {key} {value!r:.80}, which transformers no longer applies, so it would not "
                "answer as it was trained to. Choose another model."
            )
    return config


def require_stock_class(config: Any) -> None:
    """Before its own head answers. Another class may compute anything from weights that have the usual names."""
    if own := [name for name in config.architectures or [] if not hasattr(transformers, name)]:
        raise RankyardError(
            f"The model is a {own[0]}, which is no class of transformers, so how it answers is unknown. "
            "Give its code with --model-zoo and --model-def, or train a new head on its encoder."
        )


def fit_to_tokenizer(config: Any, vocabulary: Vocabulary) -> None:
    """For a model with no weights yet, whose configuration may have been written for another vocabulary."""
    config.vocab_size, tokenizer = vocabulary.size, vocabulary.tokenizer
    stand_ins = {"bos": tokenizer.cls_token_id, "eos": tokenizer.sep_token_id}
    for name in ("pad", "bos", "eos", "cls", "sep", "mask", "unk"):
        if getattr(config, key := f"{name}_token_id", None) is not None:
            own = getattr(tokenizer, key, None)
            setattr(config, key, stand_ins.get(name) if own is None else own)
