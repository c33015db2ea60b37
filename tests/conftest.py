import os

import pytest
from hypothesis import HealthCheck, settings
from support import available, need

import igneum_lab as ig
from igneum_lab.checks.sandbox import DEADLINE, Sandbox

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_locks(tmp_path_factory):
    """Tests time nothing, so they need not take turns with each other or with the user's runs."""
    os.environ["IGNEUM_LOCK_DIR"] = str(tmp_path_factory.mktemp("locks"))


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    """The workers share one card, and a sorting miner would take 30 GiB of it."""
    monkeypatch.setattr("igneum_lab.backends.gpu.sorting.DEFAULT_MEMORY", 2**29)
    monkeypatch.setattr("igneum_lab.experiments.miners.TWIN_MEMORY", 2**29)
    monkeypatch.setattr("igneum_lab.experiments.card_test.BATCH_GIB", 1)


@pytest.fixture(scope="session", params=["cpu", "opencl", "cuda"])
def backend(request):
    if request.param == "cuda" and not available("cuda"):
        pytest.skip("no CUDA device")
    need(available(request.param), f"an {request.param} device that can compile; see the README")
    return request.param


@pytest.fixture(scope="session")
def gpu_backend(backend):
    return backend


@pytest.fixture(scope="session")
def device(backend):
    with ig.open_device(backend) as opened:
        yield opened


@pytest.fixture(scope="session")
def _children():
    """A child process takes seconds to start, so the tests share one for each backend."""
    children = {}
    yield children
    for child in children.values():
        child.close()


@pytest.fixture
def sandbox_of(_children):
    def fresh(backend):
        child = _children.setdefault(backend, Sandbox(backend))
        child.patch, child.exchange, child.deadline = str, None, DEADLINE
        return child

    return fresh


@pytest.fixture
def sandbox(backend, sandbox_of):
    return sandbox_of(backend)


@pytest.fixture
def opencl():
    need(available("opencl"), "an OpenCL device that can compile; see the README")
    with ig.open_device("opencl") as opened:
        yield opened


@pytest.fixture
def shuffling(opencl):
    need(opencl.exchanges == ["khr", "intel", "local"], "an OpenCL device with both shuffle extensions")
    return opencl


@pytest.fixture(scope="session")
def cuda():
    if not available("cuda"):
        pytest.skip("no CUDA device")
    with ig.open_device("cuda") as opened:
        yield opened


def pytest_collection_modifyitems(items):
    """Leave out the cpu cases of tests that need kernel text, so that a skip always means something is absent."""
    items[:] = [
        item for item in items if not ("gpu_backend" in item.fixturenames and item.callspec.params["backend"] == "cpu")
    ]
