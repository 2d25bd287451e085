import subprocess
from pathlib import Path

import pytest

from rankyard.runner.api import Target
from tests.support.account import make_stack


@pytest.fixture(scope="module")
def frameworks_stack(cpu_image, emulator):
    image = "rankyard-test-frameworks"
    flags = ["--force-rm", "--network=host", f"--build-arg=BASE_IMAGE={cpu_image}", "-t", image]
    subprocess.run(["docker", "build", *flags, Path(__file__).with_name("image")], check=True)
    return make_stack(image)


@pytest.fixture(params=["local", "batch"])
def target(request):
    if request.param == "local":
        return Target()
    request.getfixturevalue("frameworks_stack")
    return Target(stack="dev")
