"""The instances under the nodes. One that a job has left stays warm, and the next job finds its disks as they were."""

import subprocess
import threading
import uuid
from collections import defaultdict


class Instance:
    def __init__(self) -> None:
        self.id = f"i-{uuid.uuid4().hex[:17]}"
        self.is_going = False  # It was lost, or is being taken back.
        self.volumes: set[str] = set()

    def volume(self, host_path: str) -> str:
        """The Docker volume that stands for one of its folders."""
        self.volumes.add(name := self.id + host_path.replace("/", "-"))
        return name


class Instances:
    def __init__(self) -> None:
        self._all: list[Instance] = []
        self._idle: dict[str, list[Instance]] = defaultdict(list)
        self._lock = threading.Lock()

    def take(self, cluster: str) -> Instance:
        with self._lock:
            if self._idle[cluster]:
                return self._idle[cluster].pop()
            self._all.append(Instance())
            return self._all[-1]

    def give_back(self, cluster: str, instance: Instance) -> None:
        if not instance.is_going:
            self._idle[cluster].append(instance)

    def close(self) -> None:
        if volumes := [name for instance in self._all for name in instance.volumes]:
            subprocess.run(["docker", "volume", "rm", "--force", *volumes], capture_output=True)
