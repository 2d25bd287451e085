"""Embedding on a CPU, beside sentence-transformers, ONNX Runtime and OpenVINO: `python -m benchmarks.inference`.

All take turns on each quarter of the same paragraphs, so that a drift in the machine's speed touches them alike.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .serve import CLIENTS, post_all, started
from .trainer.measure import hub_model, outcome, rankyard, scratch, spread

Embedder = Callable[[list[str]], Any]
MODELS = {"minilm": ("sentence-transformers/all-MiniLM-L6-v2", 1024), "base": ("google-bert/bert-base-uncased", 128)}
LENGTH, TURNS = 256, 4
_PEER_BATCH_SIZES = (4, 32)
_PEER, _ORT, _ORT_INT8, _OPENVINO = "sentence-transformers", "ONNX Runtime, fp32", "ONNX Runtime, int8", "OpenVINO"


def paragraphs(data: Path | None, count: int) -> list[str]:
    if data:
        lines = (data / "wikitext-2/valid.txt").read_text().splitlines()
        return [line.strip() for line in lines if len(line) > 200][:count]
    rng, words = random.Random(0), (Path(__file__).parents[1] / "examples/demo.txt").read_text().split()
    return [" ".join(rng.choices(words, k=rng.randint(40, 220))) for _ in range(count)]


def ours(model: Path, precision: str) -> Embedder:
    """What `predict` and the server both call."""
    import torch

    from rankyard.runner.bert.predictor import open_predictor
    from rankyard.runner.bert.tasks.task import Question

    predictor = open_predictor(model, torch.device("cpu"), {"precision": precision}, print, max_sequences=32)

    def embed(texts: list[str]) -> Any:
        questions = list(map(Question, texts))
        return [each["embedding"] for each in predictor.answer(questions, predictor.encode(questions))]

    return embed


def exported(run: Callable[[dict[str, Any]], Any], tokenizer: Any, sample: list[str]) -> tuple[Embedder, int]:
    """Texts go in order of length, in batches of whichever size is the faster on the sample."""

    def embed(size: int, texts: list[str]) -> Any:
        rows = tokenizer(texts, truncation=True, max_length=LENGTH, return_token_type_ids=True)
        order, found = np.argsort([len(ids) for ids in rows["input_ids"]]), []
        for start in range(0, len(texts), size):
            batch = {name: [values[n] for n in order[start : start + size]] for name, values in rows.items()}
            found.append(run(dict(tokenizer.pad(batch, return_tensors="np"))))
        return np.concatenate(found)[np.argsort(order)]

    embed(4, sample[:4])
    size = min(_PEER_BATCH_SIZES, key=lambda size: timed(partial(embed, size), sample)[0])
    return partial(embed, size), size


def engines(model: Path, folder: Path, sample: list[str], with_ort: bool) -> Iterator[tuple[str, Embedder]]:
    os.environ["CI"] = "true"  # Or OpenVINO reports its import to its makers.
    import onnx
    import onnxruntime
    import openvino
    import transformers
    from onnxruntime.quantization import quantize_dynamic

    from rankyard.runner.bert.export import ONNX_FILE, export_model

    export_model(model, folder, None, "fp32", None)
    file, tokenizer = folder / ONNX_FILE, transformers.AutoTokenizer.from_pretrained(model)
    compiled = openvino.Core().compile_model(file, "CPU")
    runs: dict[str, Any] = {_OPENVINO: lambda inputs: compiled(inputs)[1]}
    if with_ort:
        graph = onnx.load(file)
        del graph.graph.value_info[:]
        quantize_dynamic(graph, folder / "int8.onnx", per_channel=True)
        for name, path in ((_ORT, file), (_ORT_INT8, folder / "int8.onnx")):
            session = onnxruntime.InferenceSession(path)
            runs[name] = partial(lambda run, inputs: run(["sentence_embedding"], inputs)[0], session.run)
    for name, run in runs.items():
        embed, size = exported(run, tokenizer, sample)
        print(f"- {name} is faster in batches of {size}.", flush=True)
        yield name, embed


def served(port: int, texts: list[str]) -> Any:
    replies = asyncio.run(post_all(port, [json.dumps({"inputs": text}).encode() for text in texts]))
    return [json.loads(reply)["predictions"][0]["embedding"] for reply in replies]


def timed(embed: Embedder, texts: list[str]) -> tuple[float, Any]:
    time.sleep(0.3)  # The last contestant's threads spin for a while.
    began = time.perf_counter()
    vectors = embed(texts)
    return time.perf_counter() - began, np.asarray(vectors)


def compare(name: str, texts: list[str], data: Path | None, avx2: bool) -> bool:
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    from rankyard.runner.bert.hardware import has_bf16

    print(f"\n### {name}, {len(texts):,} paragraphs{', held to AVX2' * avx2}\n")
    with scratch() as folder, contextlib.ExitStack() as servers:
        encoder = modules.Transformer(str(hub_model(name)), max_seq_length=LENGTH)
        peer = SentenceTransformer(
            modules=[encoder, modules.Pooling(encoder.auto_model.config.hidden_size), modules.Normalize()]
        )
        peer.save(str(model := folder / "model"), create_model_card=False)
        contestants: dict[str, Embedder] = {_PEER: peer.encode}
        contestants |= dict(engines(model, folder / "exported", texts[:32], with_ort=not avx2))
        for precision in ("auto", "bf16", "int8") if has_bf16() and not avx2 else ("auto", "int8"):
            contestants[f"predict, {precision}"] = ours(model, precision)
        for precision in ("auto", "int8"):
            server = servers.enter_context(started("rankyard", model, None, f"--precision={precision}"))
            contestants[f"serve, {precision}"] = partial(served, server.port)
        for embed in contestants.values():
            embed(texts[:4])
        turns = [{key: timed(embed, texts[n::TURNS]) for key, embed in contestants.items()} for n in range(TURNS)]
        met = _report(turns, len(texts), avx2)
        return (keeps_quality(model, data) if data else True) and met


def _report(turns: list[dict[str, tuple[float, Any]]], count: int, avx2: bool) -> bool:
    def times(key: str, other: str) -> list[float]:
        return [turn[other][0] / turn[key][0] for turn in turns]

    def cosines(key: str) -> Any:
        return np.concatenate([(turn[key][1] * turn[_PEER][1]).sum(1) for turn in turns])

    print(f"\n| | paragraphs/s | times {_PEER} | mean cosine to it |\n|---|---|---|---|")
    for key in turns[0]:
        speed = count / sum(turn[key][0] for turn in turns)
        print(f"| {key} | {speed:.1f} | {spread(times(key, _PEER), '.2f')} | {cosines(key).mean():.4f} |")
    print()
    met = [outcome("The default's lowest cosine", cosines("predict, auto").min(), least=0.99999)]
    if not avx2:
        met.append(outcome(f"The default, times {_ORT}", statistics.median(times("predict, auto", _ORT)), least=1))
    rivals = [statistics.median(times("predict, int8", key)) for key in (_ORT_INT8, _OPENVINO) if key in turns[0]]
    met.append(outcome("int8, times the faster of the other engines", min(rivals), least=1.2))
    for precision in ("auto", "int8"):
        share = statistics.median(times(f"serve, {precision}", f"predict, {precision}"))
        met.append(outcome(f"The server with {CLIENTS} clients, times predict, in {precision}", share, least=0.9))
    return all(met)


def keeps_quality(model: Path, data: Path) -> bool:
    found = {}
    for precision in ("fp32", "int8"):
        with scratch() as folder:
            rankyard(folder, "evaluate", f"--model={model}", f"--data={data}/xquad", f"--precision={precision}")
            found[precision] = json.loads((folder / "run/summary.json").read_text())["eval"]["ndcg_at_10"]
    what = f"nDCG at 10 on XQuAD in int8, {found['int8']:.4f}, times that in fp32, {found['fp32']:.4f}"
    return outcome(what, found["int8"] / found["fp32"], least=0.995)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with wikitext-2/ and xquad/; default: made-up text")
    parser.add_argument("--only", choices=MODELS, action="append", help="default: both")
    parser.add_argument("--paragraphs", type=int, help="default: 1,024, and 128 for BERT-base")
    parser.add_argument(
        "--avx2", action="store_true", help="hold all to AVX2, and leave out ONNX Runtime, which cannot be"
    )
    options = parser.parse_args()
    os.environ.update(TRANSFORMERS_VERBOSITY="error", HF_HUB_DISABLE_PROGRESS_BARS="1", CUDA_VISIBLE_DEVICES="")
    if options.avx2:
        os.environ.update(ATEN_CPU_CAPABILITY="avx2", MKL_ENABLE_INSTRUCTIONS="AVX2", ONEDNN_MAX_CPU_ISA="AVX2")
    from rankyard.runner.bert.hardware import cache_few_kernels, keep_freed_memory

    keep_freed_memory()
    cache_few_kernels()
    data, chosen = options.data and options.data.resolve(), (MODELS[each] for each in options.only or MODELS)
    met = [compare(name, paragraphs(data, options.paragraphs or count), data, options.avx2) for name, count in chosen]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
