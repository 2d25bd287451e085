"""GET /metrics, in Prometheus's format. The names are text-embeddings-inference's, so its dashboards work."""

from collections import Counter

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, float("inf"))


class Metrics:
    """Only the web server's thread may use it."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[str]] = {name: Counter() for name in ("count", "success", "failure")}
        self._within = dict.fromkeys(_SECONDS, 0)
        self._seconds = 0.0

    def note_request(self, inputs: int) -> None:
        self._counts["count"][_method(inputs)] += 1

    def note_failure(self, status: int) -> None:
        cause = {429: "overloaded", 500: "inference"}.get(status, "validation")
        self._counts["failure"][f'err="{cause}"'] += 1

    def note_success(self, inputs: int, seconds: float) -> None:
        self._counts["success"][_method(inputs)] += 1
        self._seconds += seconds
        for limit in _SECONDS:
            self._within[limit] += seconds <= limit

    def text(self, waiting_inputs: int) -> str:
        lines = ["# TYPE te_queue_size gauge", f"te_queue_size {waiting_inputs}"]
        for name, counts in self._counts.items():
            lines.append(f"# TYPE te_request_{name} counter")
            lines += [f"te_request_{name}{{{label}}} {count}" for label, count in counts.items()]
        lines.append("# TYPE te_request_duration histogram")
        for limit, count in self._within.items():
            bound = str(limit).replace("inf", "+Inf")
            lines.append(f'te_request_duration_bucket{{le="{bound}"}} {count}')
        lines.append(f"te_request_duration_sum {self._seconds}")
        lines.append(f"te_request_duration_count {self._within[_SECONDS[-1]]}")
        return "\n".join(lines) + "\n"


def _method(inputs: int) -> str:
    return 'method="single"' if inputs == 1 else 'method="batch"'
