from functools import partial

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from support.command import run_testbed  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# A file's tests run on one worker, so the full tier ends soonest if its long files start first.
LONGEST = [
    "provision/test_cloudlab_guests.py",
    "switch/test_guest.py",
    "provision/test_nvidia.py",
    "provision/test_guest.py",
    "vm/test_nested.py",
    "provision/test_chroot.py",
    "vllm/test_real_server.py",
    "provision/test_packer.py",
    "switch/test_hung_node.py",
    "study/test_kernels.py",
    "images/test_reproducible.py",
    "study/test_ssh.py",
    "run/test_cluster.py",
]


def pytest_collection_modifyitems(config, items):
    if config.option.markexpr == "full":
        places = {config.rootpath / "tests" / name: n for n, name in enumerate(LONGEST)}
        items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture
def testbed(tmp_path):
    """The real command, run in an empty folder."""
    return partial(run_testbed, cwd=tmp_path)


@pytest.fixture(autouse=True)
def _own_run_lock(tmp_path_factory, monkeypatch):
    """Tests run side by side, and must neither refuse each other nor hold up a real run."""
    monkeypatch.setenv("TESTBED_LOCK", str(tmp_path_factory.getbasetemp() / "run.lock"))
