"""All that a machine lacks for a workload, found without installing or building anything."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from iommu_testbed.errors import MissingError, TestbedError
from iommu_testbed.runtimes import cuda, debian, nsys, toolchain
from iommu_testbed.runtimes.command import missing
from iommu_testbed.runtimes.gpu import Gpu, find_gpu
from iommu_testbed.runtimes.nix import provider
from iommu_testbed.runtimes.python import environment
from iommu_testbed.runtimes.python.interpreter import check_age, choose_stack
from iommu_testbed.runtimes.python.wheels import read_lock
from iommu_testbed.runtimes.workload import Workload
from iommu_testbed.system.machine import Machine
from iommu_testbed.system.processes import run

_HEADERS = "import sysconfig as s; print(s.get_path('include', 'posix_prefix'))"


def _check_compiler(name: str) -> None:
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        raise MissingError(f"{name} needs a C compiler as it starts.", "Install gcc.")


def _check_headers(workload: Workload, gpu: Gpu | None) -> None:
    if not (python := workload.interpreter()):
        stack = workload.benchmark.stacks[choose_stack(workload, gpu)]
        series = read_lock(workload.benchmark.folder / stack.lock).python
        if not (python := environment.base_python(series)):
            return  # The one that uv fetches has them.
    folder = Path(run([python, "-I", "-c", _HEADERS]).text.strip())
    if not (folder / "Python.h").exists():
        raise MissingError(
            f"{workload.benchmark.name} needs {folder}/Python.h as it starts.",
            f"Install {folder.name}-dev.",
        )


def _check_upstream(workload: Workload, lock: str) -> None:
    if not workload.program():
        toolchain.check(workload.benchmark.folder / lock)


def _of_python(workload: Workload, gpu: Gpu | None) -> Iterator[Callable[[], object]]:
    benchmark = workload.benchmark
    yield from (workload.interpreter, workload.program)
    if gpu:
        yield partial(check_age, benchmark, gpu)
    if gpu and not workload.python:
        yield partial(choose_stack, workload, gpu)
    if provider("python") and not workload.python:
        return  # Nix brings the rest.
    if workload.traced_by_nsys:
        yield partial(nsys.check, workload, gpu)
    if workload.needs_driver and benchmark.compiles:
        yield partial(_check_compiler, benchmark.name)
        yield partial(_check_headers, workload, gpu)
    if workload.needs_driver and (upstream := benchmark.upstream):
        yield partial(_check_upstream, workload, upstream.toolchain)


def _checks(workload: Workload, gpu: Gpu | None) -> Iterator[Callable[[], object]]:
    benchmark = workload.benchmark
    if benchmark.runtime == "python":
        yield from _of_python(workload, gpu)
    elif benchmark.runtime == "debian" and not provider("cuda"):
        yield partial(debian.check, benchmark)
    elif benchmark.runtime == "cuda" and not provider("cuda"):
        project = (benchmark.folder / benchmark.driver).resolve()
        if not (gpu and cuda.finished(project, gpu.architecture)):
            yield partial(toolchain.check, toolchain.lock_path())


def lacks(workload: Workload, machine: Machine, device: str | None) -> list[TestbedError]:
    """What this machine lacks. A node behind SSH is asked through remote.py."""
    if not machine.info.local and workload.benchmark.runtime in ("python", "cuda"):
        return []  # The lab's guest, where `prepare` says why it cannot.
    found: list[TestbedError] = []
    gpu, benchmark = None, workload.benchmark
    for name in () if machine.info.local and provider("cuda") else benchmark.programs:
        if machine.shell('command -v -- "$1"', name).status != 0:
            found.append(missing(name, benchmark.packages, machine))
    try:
        gpu = find_gpu(machine, device) if workload.needs_driver else None
    except TestbedError as error:
        found.append(error)
    for check in _checks(workload, gpu):
        try:
            check()
        except TestbedError as error:
            found.append(error)
    return found
