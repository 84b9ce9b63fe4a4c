"""Gets a benchmark's driver ready on a machine."""

from collections.abc import Sequence
from dataclasses import replace

from iommu_testbed.catalog.benchmarks import Benchmark
from iommu_testbed.errors import TestbedError, together
from iommu_testbed.runtimes.command import prepare_command
from iommu_testbed.runtimes.driver_kit import kit_hash
from iommu_testbed.runtimes.nix import NIXOS
from iommu_testbed.runtimes.program import Program
from iommu_testbed.runtimes.remote import lacking_remotely, prepare_remotely
from iommu_testbed.runtimes.shell import prepare_shell, with_helper
from iommu_testbed.runtimes.workload import Workload
from iommu_testbed.system.hashes import tree, tree_hash
from iommu_testbed.system.machine import Machine

ON_CPU = "Ran on the CPU (device=cpu): this is no measurement of a GPU or of the IOMMU."


def source_hash(benchmark: Benchmark) -> str:
    """One SHA-256 over the benchmark's folder, its driver and the kit, wherever they lie."""
    paths = (benchmark.folder, benchmark.folder / benchmark.driver)
    folders = dict.fromkeys(path.resolve() for path in paths)
    files = [file for folder in folders for file in tree(folder) if file[1].suffix != ".nix"]
    return tree_hash(files, kit_hash() if benchmark.runtime in ("python", "debian") else "")


def _prepares_itself(benchmark: Benchmark, node: Machine) -> bool:
    if benchmark.runtime == "debian" or benchmark.programs:
        # NixOS runs no program that was built for another system.
        return node.shell('test -e "$1"', str(NIXOS)).status == 0
    return benchmark.runtime in ("python", "cuda")


def _is_remote(benchmark: Benchmark, machine: Machine) -> bool:
    elsewhere = not machine.info.local and (machine.info.cache or not machine.info.emulated)
    return bool(elsewhere) and _prepares_itself(benchmark, machine)


def lacking(
    workloads: Sequence[Workload], machine: Machine, device: str | None
) -> list[list[TestbedError]]:
    """For each workload, all that would stop `prepare`, as far as that is known without trying."""
    from iommu_testbed.runtimes.needs import lacks

    remote = [each for each in workloads if _is_remote(each.benchmark, machine)]
    answers = iter(lacking_remotely(remote, machine, device) if remote else ())
    return [next(answers) if each in remote else lacks(each, machine, device) for each in workloads]


def prepare(workload: Workload, machine: Machine, device: str | None) -> Program:
    """Install or build whatever the driver needs to measure the PCI device `device`."""
    benchmark = workload.benchmark
    if _is_remote(benchmark, machine):
        return prepare_remotely(workload, machine, device)
    if benchmark.runtime not in ("shell", "command") and (
        found := lacking([workload], machine, device)[0]
    ):
        raise together(found)
    if benchmark.runtime == "python":
        from iommu_testbed.runtimes.python.interpreter import prepare_python

        program = prepare_python(workload, machine, device)
    elif benchmark.runtime == "cuda":
        from iommu_testbed.runtimes.cuda import prepare_cuda

        program = prepare_cuda(benchmark, machine, device)
    elif benchmark.runtime == "debian":
        from iommu_testbed.runtimes.debian import prepare_debian

        program = prepare_debian(benchmark, machine)
    elif benchmark.runtime == "command":
        program = prepare_command(benchmark, machine)
    else:
        program = prepare_shell(benchmark, machine)
    if benchmark.helper:
        program = with_helper(program, benchmark.folder / benchmark.helper, machine)
    if workload.on_cpu:
        program = replace(program, notes=(ON_CPU, *program.notes))
        program = program.plus(env={"CUDA_VISIBLE_DEVICES": ""}, pins={"device": "cpu"})
    return program.plus(
        *benchmark.args,
        env={"TESTBED_DEVICE": device or ""},
        pins={"benchmark_sha256": source_hash(benchmark)},
    )
