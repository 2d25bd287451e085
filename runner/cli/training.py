"""rankyard train, evaluate, predict and prepare."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options
from . import training_options as own

if TYPE_CHECKING:
    from ..jobs.job import Job
    from ..runs.run import Run
    from ..target import Target

_TARGET = ("backend", "stack", "outputs", "profile", "region", "pass_credentials")
_JOB = (
    "name",
    "nodes",
    "ranks_per_node",
    "pool",
    "image",
    "resources",
    "timeout",
    "queue_timeout",
    "attempts",
    "max_cost",
)
_LAUNCH = ("output", "dry_run", "detach", "as_json")


def train(
    task: Annotated[str | None, typer.Option(help="mlm (masked language model) or classify.")] = None,
    data: own.TrainData = None,
    eval_data: own.EvalData = None,
    model: own.BaseModel = None,
    from_scratch: own.FromScratch = None,
    model_zoo: own.ModelZoo = None,
    model_def: own.ModelDef = None,
    text_column: own.TextColumn = None,
    pair_column: own.PairColumn = None,
    label_column: own.LabelColumn = None,
    max_length: own.MaxLength = None,
    max_steps: own.MaxSteps = None,
    epochs: own.Epochs = None,
    batch_size: own.BatchSize = None,
    micro_batch_size: own.MicroBatchSize = None,
    learning_rate: own.LearningRate = None,
    warmup_steps: own.WarmupSteps = None,
    schedule: own.Schedule = None,
    weight_decay: own.WeightDecay = None,
    max_grad_norm: own.MaxGradNorm = None,
    mask_probability: own.MaskProbability = None,
    seed: own.Seed = None,
    precision: own.Precision = None,
    eval_every: own.EvalEvery = None,
    checkpoint_every: own.CheckpointEvery = None,
    keep_checkpoints: own.KeepCheckpoints = None,
    resume: options.Resume = None,
    nodes: options.Nodes = None,
    ranks_per_node: options.RanksPerNode = None,
    output: options.Output = None,
    name: options.Name = None,
    backend: options.Backend = None,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    pool: options.Pool = None,
    image: options.Image = None,
    resources: options.Resources = None,
    timeout: options.Timeout = None,
    queue_timeout: options.QueueTimeout = None,
    attempts: options.Attempts = None,
    max_cost: options.MaxCost = None,
    pass_credentials: options.PassCredentials = False,
    dry_run: options.DryRun = False,
    detach: options.Detach = False,
    as_json: options.Json = False,
    profile: options.Profile = None,
    region: options.Region = None,
) -> None:
    """Train BERT, RoBERTa, DistilBERT or your own model.

    With --resume, every flag that is left out is as in that run, and so is where it runs.
    """
    flags = dict(locals())
    from ..bert_jobs.jobs import train_job
    from ..runs.find import open_run

    target = _target(flags)
    earlier = flags["resume"] = open_run(resume, target) if resume else None
    if earlier and not (backend or stack or outputs):
        record = earlier.record
        target = _target(flags | {"backend": record.backend, "stack": record.stack, "region": region or record.region})
    _launch(train_job(target=target, **_own(flags)), target, flags, earlier)


def evaluate(
    model: own.Model,
    data: own.Data,
    task: Annotated[str | None, typer.Option(help="mlm or classify. Default: the model's own.")] = None,
    model_zoo: own.ModelZoo = None,
    model_def: own.ModelDef = None,
    text_column: own.TextColumn = None,
    pair_column: own.PairColumn = None,
    label_column: own.LabelColumn = None,
    max_length: own.MaxLength = None,
    batch_size: own.BatchSize = None,
    micro_batch_size: own.MicroBatchSize = None,
    mask_probability: own.MaskProbability = None,
    precision: own.Precision = None,
    nodes: options.Nodes = None,
    ranks_per_node: options.RanksPerNode = None,
    output: options.Output = None,
    name: options.Name = None,
    backend: options.Backend = None,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    pool: options.Pool = None,
    image: options.Image = None,
    resources: options.Resources = None,
    timeout: options.Timeout = None,
    queue_timeout: options.QueueTimeout = None,
    attempts: options.Attempts = None,
    max_cost: options.MaxCost = None,
    pass_credentials: options.PassCredentials = False,
    dry_run: options.DryRun = False,
    detach: options.Detach = False,
    as_json: options.Json = False,
    profile: options.Profile = None,
    region: options.Region = None,
) -> None:
    """Measure a model's loss and accuracy, into the run's summary.json."""
    flags = dict(locals())
    from ..bert_jobs.jobs import evaluate_job

    target = _target(flags)
    _launch(evaluate_job(target=target, **_own(flags)), target, flags)


def predict(
    model: own.Model,
    data: own.Data,
    model_zoo: own.ModelZoo = None,
    model_def: own.ModelDef = None,
    text_column: own.TextColumn = None,
    pair_column: own.PairColumn = None,
    max_length: own.MaxLength = None,
    batch_size: own.BatchSize = None,
    micro_batch_size: own.MicroBatchSize = None,
    precision: own.Precision = None,
    nodes: options.Nodes = None,
    ranks_per_node: options.RanksPerNode = None,
    output: options.Output = None,
    name: options.Name = None,
    backend: options.Backend = None,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    pool: options.Pool = None,
    image: options.Image = None,
    resources: options.Resources = None,
    timeout: options.Timeout = None,
    queue_timeout: options.QueueTimeout = None,
    attempts: options.Attempts = None,
    max_cost: options.MaxCost = None,
    pass_credentials: options.PassCredentials = False,
    dry_run: options.DryRun = False,
    detach: options.Detach = False,
    as_json: options.Json = False,
    profile: options.Profile = None,
    region: options.Region = None,
) -> None:
    """Label each row, or fill in its mask, into the run's predictions.jsonl."""
    flags = dict(locals())
    from ..bert_jobs.jobs import predict_job

    target = _target(flags)
    _launch(predict_job(target=target, **_own(flags)), target, flags)


def prepare(
    data: own.Data,
    task: Annotated[
        str | None, typer.Option(help="What the data is for: mlm, classify or predict. Default: the model's own.")
    ] = None,
    eval_data: own.EvalData = None,
    model: own.BaseModel = None,
    text_column: own.TextColumn = None,
    pair_column: own.PairColumn = None,
    label_column: own.LabelColumn = None,
    max_length: own.MaxLength = None,
    nodes: options.Nodes = None,
    output: options.Output = None,
    name: options.Name = None,
    backend: options.Backend = None,
    stack: options.Stack = None,
    outputs: options.Outputs = None,
    pool: options.Pool = None,
    image: options.Image = None,
    resources: options.Resources = None,
    timeout: options.Timeout = None,
    queue_timeout: options.QueueTimeout = None,
    attempts: options.Attempts = None,
    max_cost: options.MaxCost = None,
    pass_credentials: options.PassCredentials = False,
    dry_run: options.DryRun = False,
    detach: options.Detach = False,
    as_json: options.Json = False,
    profile: options.Profile = None,
    region: options.Region = None,
) -> None:
    """Tokenise data once, into a cache that later runs use."""
    flags = dict(locals())
    from ..bert_jobs.jobs import prepare_job

    target = _target(flags)
    _launch(prepare_job(target=target, **_own(flags)), target, flags)


def _target(flags: dict[str, Any]) -> "Target":
    from ..target import Target

    return Target(**{name: flags[name] for name in _TARGET})


def _own(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if name not in (*_TARGET, *_JOB, *_LAUNCH)}


def _launch(job: "Job", target: "Target", flags: dict[str, Any], resume: "Run | None" = None) -> None:
    from .launch import launch

    job = job.replace(**{name: flags.get(name) for name in _JOB})
    launch(job, target, resume=resume, **{name: flags[name] for name in _LAUNCH})


def register(app: typer.Typer) -> None:
    for command in (train, evaluate, predict, prepare):
        app.command()(command)
