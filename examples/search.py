"""Mine hard negatives, train an embedder on them, measure it, and embed a corpus for a vector database.

python examples/search.py --data my-beir-folder
python examples/search.py --data s3://BUCKET/beir/ --stack dev --pool spot --nodes 2-8

With a range of nodes, training and embedding go on while Spot instances come and go.
"""

import argparse
import json

from rankyard.runner.api import Job, RankyardError, Run, Target, evaluate_job, mine_job, predict_job, submit, train_job

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data", required=True, help="A BEIR folder, with qrels/train.tsv and qrels/test.tsv.")
parser.add_argument("--corpus", help="The documents to embed. Default: those of --data.")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--teacher", help="A reranker whose scores to learn, such as cross-encoder/ms-marco-MiniLM-L6-v2.")
parser.add_argument("--epochs", type=float, default=1)
parser.add_argument("--stack", help="Default: $RANKYARD_STACK, else this machine.")
parser.add_argument("--pool", help="Default: the stack's default pool.")
parser.add_argument("--nodes", default="1", help="A number, or a range such as 2-8.")
arguments = parser.parse_args()


def run_to_its_end(job: Job, target: Target) -> Run:
    run = submit(job.replace(nodes=arguments.nodes, pool=arguments.pool), target)
    print(f"{job.name}: run {run.id}", flush=True)
    status = run.wait(on_line=print, on_queued=print)
    if status.state != "succeeded":
        raise SystemExit(f"Run {run.id} {status.state}: {status.reason}")
    return run


try:
    target, data, start = Target(stack=arguments.stack), arguments.data, arguments.model
    mined = run_to_its_end(mine_job(data, model=start, teacher=arguments.teacher, target=target), target)
    training = train_job(
        f"{mined.location}/negatives.jsonl", task="embed", model=start, epochs=arguments.epochs, target=target
    )
    model = run_to_its_end(training, target).location
    measured = run_to_its_end(evaluate_job(data, model=model, target=target), target)
    embedded = run_to_its_end(
        predict_job(arguments.corpus or data, model=model, format="parquet", target=target), target
    )
except RankyardError as error:
    raise SystemExit(f"error: {error}") from None
print(f"nDCG at 10: {json.loads(measured.read('summary.json') or '{}')['eval']['ndcg_at_10']:.4f}")
print(f"The vectors are in {embedded.location}/predictions/")
