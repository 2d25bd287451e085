"""An ordinary Hugging Face Trainer script, which knows nothing of rankyard. It trains a masked language model.

python finetune.py --model NAME --data FILE --output_dir out [any of TrainingArguments' flags]
"""

from dataclasses import dataclass
from pathlib import Path

from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
    set_seed,
)


@dataclass
class Arguments:
    model: str
    data: str


def main():
    own, training = HfArgumentParser((Arguments, TrainingArguments)).parse_args_into_dataclasses()
    set_seed(training.seed)
    tokenizer = AutoTokenizer.from_pretrained(own.model)
    lines = [line for line in Path(own.data).read_text().splitlines() if line.strip()]
    trainer = Trainer(
        model=AutoModelForMaskedLM.from_pretrained(own.model),
        args=training,
        train_dataset=[tokenizer(line, truncation=True, max_length=64) for line in lines],
        data_collator=DataCollatorForLanguageModeling(tokenizer),
        processing_class=tokenizer,
    )
    trainer.train(resume_from_checkpoint=training.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
