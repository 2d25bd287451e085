"""Our server against a plain transformers pipeline behind FastAPI: `python -m benchmarks.serve`.

Each runs in a process of its own, on the same model, and takes the same texts from the same 16 clients.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from rankyard.runner.contract.system.ports import reserve_port

CLIENTS = 16
TARGET = 2.0
SERVERS = ("pipeline, def", "pipeline, async def", "rankyard")
WORDS = "the a city river people market opened closed early late near bank card money train school new old was is in on"
# Each task's class in transformers, with the arguments of a new head.
HEADS: dict[str, tuple[str, dict[str, Any]]] = {
    "mlm": ("AutoModelForMaskedLM", {}),
    "classify": ("AutoModelForSequenceClassification", {"num_labels": 77}),
    "multilabel": (
        "AutoModelForSequenceClassification",
        {"num_labels": 28, "problem_type": "multi_label_classification"},
    ),
    "regress": ("AutoModelForSequenceClassification", {"num_labels": 1, "problem_type": "regression"}),
    "tag": (
        "AutoModelForTokenClassification",
        {"id2label": dict(enumerate(["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]))},
    ),
    "embed": ("AutoModel", {}),
}


def make_pipeline(model: str, task: str) -> Callable[[str], Any]:
    """From a text to an answer that JSON can hold. For embed, the peer is sentence-transformers."""
    import transformers

    make: Any = transformers.pipeline
    if task == "embed":
        from sentence_transformers import SentenceTransformer

        encoder = SentenceTransformer(model)
        return lambda text: encoder.encode(text, normalize_embeddings=True, show_progress_bar=False).tolist()
    if task == "tag":
        tagger = make("token-classification", model, aggregation_strategy="first")
        return lambda text: [entity | {"score": float(entity["score"])} for entity in tagger(text)]
    return make("fill-mask" if task == "mlm" else "text-classification", model, top_k=5)


def run_pipeline(model: str, task: str, port: int, blocking: bool) -> None:
    """The server of most tutorials, in both of its spellings: on FastAPI's threads, or on its event loop."""
    import uvicorn
    from fastapi import Body, FastAPI

    pipeline = make_pipeline(model, task)
    app = FastAPI()
    app.get("/")(lambda: "ready")

    def on_a_thread(inputs: str = Body(embed=True)) -> Any:
        return pipeline(inputs)

    async def on_the_loop(inputs: str = Body(embed=True)) -> Any:
        return pipeline(inputs)

    app.post("/predict", response_model=None)(on_the_loop if blocking else on_a_thread)
    uvicorn.run(app, port=port, log_level="warning", access_log=False)


def save_model(name: str, task: str, folder: Path) -> None:
    """Apart from masked LM's, the head is new and untrained, which takes the same time as a trained one."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.set_seed(0)
    auto_class, head = HEADS[task]
    getattr(transformers, auto_class).from_pretrained(name, **head).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def bodies(task: str) -> list[bytes]:
    """Texts of 8 to 48 words, one to a request."""
    rng, found = random.Random(0), []
    for _ in range(1000):
        words = rng.choices(WORDS.split(), k=rng.randint(8, 48))
        if task == "mlm":
            words[rng.randrange(len(words))] = "[MASK]"
        found.append(json.dumps({"inputs": " ".join(words)}).encode())
    return found


@dataclass
class Server:
    port: int
    process: subprocess.Popen[bytes]

    def mebibytes(self) -> float:
        return float(psutil.Process(self.process.pid).memory_info().rss) / 1024**2

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            sys.exit(f"{self.process.args!r} exited.")
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/"):
            return True
        return False


@contextlib.contextmanager
def started(name: str, model: Path | str, task: str | None, *flags: str) -> Iterator[Server]:
    port = reserve_port()
    if name == "rankyard":
        command = [str(Path(sys.executable).with_name("rankyard")), "serve", "--model", str(model), "--port", str(port)]
        command += ["--task", task, *flags] if task else flags
    else:
        call = f"run_pipeline({str(model)!r}, {task!r}, {port}, {'async' in name})"
        command = [sys.executable, "-c", f"from benchmarks.serve import run_pipeline; {call}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            server = Server(port, process)
            while not server.is_ready():
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()


async def _clients(port: int, next_body: Callable[[], tuple[int, bytes] | None]) -> list[tuple[int, float, bytes]]:
    """Each request's number, latency and reply. The clients are bare sockets, which take little of the server's CPU."""
    answered = []

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        for number, body in iter(next_body, None):
            sent = time.perf_counter()
            writer.write(head % len(body) + body)
            headers = (await reader.readuntil(b"\r\n\r\n")).lower()
            reply = await reader.readexactly(int(headers.split(b"content-length:")[1].split()[0]))
            if not headers.startswith(b"http/1.1 200"):
                raise RuntimeError(f"A request failed: {headers.splitlines()[0]!r} {reply!r}")
            answered.append((number, time.perf_counter() - sent, reply))
        writer.close()

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return answered


async def load(port: int, texts: list[bytes], seconds: float) -> list[float]:
    """The latency of each answer."""
    numbered, end = enumerate(itertools.cycle(texts)), time.perf_counter() + seconds
    answered = await _clients(port, lambda: next(numbered) if time.perf_counter() < end else None)
    return [latency for _, latency, _ in answered]


async def post_all(port: int, texts: list[bytes]) -> list[bytes]:
    """Each one's reply."""
    numbered = enumerate(texts)
    return [reply for _, _, reply in sorted(await _clients(port, lambda: next(numbered, None)))]


def compare(model: Path, task: str, rounds: int, seconds: float) -> bool:
    texts = bodies(task)
    rates: dict[str, list[float]] = {name: [] for name in SERVERS}
    latencies: dict[str, list[float]] = {name: [] for name in SERVERS}
    memory: dict[str, list[float]] = {name: [] for name in SERVERS}
    with contextlib.ExitStack() as running:
        servers = {name: running.enter_context(started(name, model, task)) for name in SERVERS}
        for name, server in servers.items():
            asyncio.run(load(server.port, texts, seconds))  # Warm up.
            memory[name].append(server.mebibytes())
        for _ in range(rounds):
            for name, server in servers.items():
                began = time.perf_counter()
                answered = asyncio.run(load(server.port, texts, seconds))
                rates[name].append(len(answered) / (time.perf_counter() - began))
                latencies[name] += answered
                memory[name].append(server.mebibytes())
    for name in SERVERS:
        percentiles = statistics.quantiles(latencies[name], n=100)
        print(
            f"| {task} | {name} | {statistics.median(rates[name]):.0f} ({min(rates[name]):.0f}-{max(rates[name]):.0f}) "
            f"| {percentiles[49] * 1000:.0f} / {percentiles[98] * 1000:.0f} | {len(latencies[name])} "
            f"| {memory[name][0]:.0f} / {memory[name][-1]:.0f} |"
        )
    ratio = statistics.median(rates["rankyard"]) / max(statistics.median(rates[name]) for name in SERVERS[:-1])
    growth = memory["rankyard"][-1] / memory["rankyard"][0] - 1
    print(
        f"| {task} | against the faster pipeline | {ratio:.1f}x (target {TARGET:g}x) | | | {growth:+.1%} |", flush=True
    )
    return ratio >= TARGET and growth < 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--only", choices=HEADS, action="append", help="A task to measure. Default: all.")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=4)
    options = parser.parse_args()
    print("| task | server | requests/s, median (range) | latency p50 / p99, ms | requests | MiB, warm / last |")
    print("|---|---|---|---|---|---|")
    met = []
    for task in options.only or HEADS:
        with tempfile.TemporaryDirectory() as folder:
            save_model(options.model, task, Path(folder))
            met.append(compare(Path(folder), task, options.rounds, options.seconds))
    if not all(met):
        sys.exit("A serving target was missed.")


if __name__ == "__main__":
    main()
