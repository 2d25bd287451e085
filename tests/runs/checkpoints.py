"""The files of stored checkpoints, by name, with their manifests."""

import json

from rankyard.runner.contract.run.checkpoints import folder_of, manifest


def _stored(path, step, files):
    hashes = dict.fromkeys(files, "")
    name, content = manifest(path, step, hashes, node=0, nodes=1, attempt=1, in_source=False)
    return {folder_of(path) + each: files[each] for each in files} | {name: content}


def marked(step, more=None, mark="DONE"):
    return _stored(f"checkpoints/step-{step}/", step, {mark: b"", "weights": b"1"} | (more or {}))


def trainers(folder, step, best=None):
    state = json.dumps({"best_model_checkpoint": best and f"/anywhere/{folder}/checkpoint-{best}"}).encode()
    return _stored(f"{folder}/checkpoint-{step}/", step, {"trainer_state.json": state, "model.safetensors": b"1"})


def lightnings(path, step):
    return _stored(path, step, {path.rpartition("/")[2]: b"1"})
