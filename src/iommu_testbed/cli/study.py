"""`testbed study`."""

from pathlib import Path
from typing import Annotated

import typer

from iommu_testbed.artifact.contents import catalog_beside
from iommu_testbed.bundle.study import Options, StudyFolder
from iommu_testbed.catalog.benchmarks import benchmark
from iommu_testbed.catalog.hosts import address_of
from iommu_testbed.catalog.hosts import host as host_named
from iommu_testbed.catalog.reader import validate
from iommu_testbed.catalog.roots import add_root, files
from iommu_testbed.catalog.studies import MAX_BOOTS, Command, Study
from iommu_testbed.catalog.study_file import read_study, study_file
from iommu_testbed.cli.command import split
from iommu_testbed.cli.options import (
    Bind,
    Cpus,
    Device,
    Json,
    Metrics,
    Packages,
    Parse,
    Probes,
    Put,
    Python,
    Reboot,
    Stack,
)
from iommu_testbed.cli.outline import outline, print_outline
from iommu_testbed.cli.output import print_json
from iommu_testbed.cli.report import Accept, accepted, publish
from iommu_testbed.errors import InputError
from iommu_testbed.run.cpus import cpus_of
from iommu_testbed.study import fit, select
from iommu_testbed.study.engine import begun, run_study
from iommu_testbed.study.lease import Budget
from iommu_testbed.study.plan import make_plan
from iommu_testbed.system.progress import log
from iommu_testbed.targets.group.job import Job, open_jobs


def _of_command(command: Command, arms: str | None) -> Study:
    if not arms:
        raise InputError("A command's study needs its arms.", "Add them: --arms off,strict")
    experiments = {"command": {"command": command}}
    chosen = select.enough(select.arms_named(arms))
    given = {"name": "command", "arms": chosen, "experiments": experiments}
    study = select.with_commands(validate(Study, given, Path("--arms")), Path())
    return study.model_copy(update={"name": study.experiments["command"].benchmark})


def _of_file(path: Path, arms: str | None, only: list[str] | None) -> Study:
    if packed := catalog_beside(path):
        log.info("Using the benchmarks, variants, hosts and VMs that are packed in %s", packed)
        add_root(packed, first=True)
    study = read_study(path)
    study = select.only(study, only) if only else study
    return select.with_commands(select.choose_arms(study, arms) if arms else study, path.parent)


def _jobs(study: Study, on: list[str] | None) -> tuple[list[Job], dict[str, str]]:
    """The study's jobs, and the arm of each that stands for one."""
    known = files("benchmarks")  # The plan names any other, with its place in the file.
    used = [benchmark(e.benchmark) for e in study.experiments.values() if e.benchmark in known]
    if not study.arms[0].nodes:
        return open_jobs(on or [study.target], used, reboot=study.reboots), {}
    pairs = [(job, a.name) for a in study.arms for job in open_jobs(a.nodes, used, reboot=False)]
    standing = {job.name: arm for job, arm in pairs}
    if on or len(standing) < len(pairs):
        raise InputError(
            "These arms stand on nodes of their own.", "Leave out --on, and name each node once."
        )
    return [job for job, _ in pairs], standing


def study(
    context: typer.Context,
    name: Annotated[
        str,
        typer.Argument(metavar="NAME|FILE", help="See `testbed list studies`. Or: -- COMMAND..."),
    ],
    more: Annotated[list[str] | None, typer.Argument(metavar="[ARGUMENT]...")] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(metavar="TARGET", help="A node or a group; repeat it to run side by side."),
    ] = None,
    reboot: Reboot = False,
    bind: Bind = False,
    kexec: Annotated[
        bool, typer.Option("--kexec", help="Reboot by kexec: quicker, but not a firmware boot.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the plan and its cost, and touch nothing.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default results/NAME.")
    ] = None,
    boots: Annotated[
        int | None, typer.Option(metavar="N", help="Boots for each arm; more extends a study.")
    ] = None,
    arms: Annotated[
        str | None, typer.Option(metavar="A,B", help="Variants, the study's arms, or VARIANT@NODE.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="EXPERIMENT", help="Run only these experiments.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="K=V", help="Set a parameter wherever a benchmark has it."),
    ] = None,
    host: Annotated[
        str | None,
        typer.Option("--host", metavar="HOST", help="Leave out what this host cannot run."),
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="End within this time, such as 16h.")
    ] = None,
    sequential: Annotated[
        bool | None,
        typer.Option(
            "--sequential/--fixed", help="Whether an experiment stops once it is settled."
        ),
    ] = None,
    probe: Probes = None,
    metric: Metrics = None,
    parse: Parse = None,
    put: Put = None,
    package: Packages = None,
    accept: Accept = None,
    device: Device = None,
    cpus: Cpus = None,
    stack: Stack = None,
    python: Python = None,
    as_json: Json = False,
) -> None:
    """Measure several variants over many boots, unattended. The same command resumes."""
    if boots is not None and not 1 <= boots <= MAX_BOOTS:
        raise InputError(f"--boots {boots} is out of range.", f"Give 1 to {MAX_BOOTS}.")
    allowed = Budget.of(budget) if budget is not None else None
    words = [name, *(more or [])]
    names, command = split(context, words, metric=metric, parse=parse, put=put, packages=package)
    if len(names) + bool(command) != 1:
        raise InputError(
            "A study is one name or file, or one command.",
            "Write `testbed study NAME`, or `testbed study --arms A,B -- COMMAND...`.",
        )
    path = Path("--arms") if command else study_file(name)
    declared = _of_command(command, arms) if command else _of_file(path, arms, only)
    out = out or Path("results") / (declared.name if command else path.stem.lower())
    declared = select.changed(
        select.with_settings(declared, assignments or []),
        boots=boots or declared.boots,
        accept=declared.accept + accepted(accept),
        probes=list(dict.fromkeys([*declared.probes, *(probe or [])])),
        sequential=declared.sequential if sequential is None else sequential,
    )
    address = address_of(device or None)
    jobs, standing = _jobs(declared, on)
    nodes = [node for job in jobs for node in job.nodes]
    if all(node.emulated for node in nodes):
        declared = select.at_the_labs_pace(declared)
    if begun(out):
        left_out = StudyFolder.open(out).plan.left_out
    elif host:
        left_out = fit.obstacles(declared, [fit.described(host_named(host))])
    else:
        contact = not dry_run and (reboot or not declared.reboots)
        left_out = fit.obstacles(
            declared, [fit.of_node(n, address, contact=contact) for n in nodes]
        )
    options = Options(device=address, cpus=cpus_of(cpus), stack=stack, python=python, kexec=kexec)
    declared, names = fit.fitted(declared, left_out), [job.name for job in jobs]
    plan = make_plan(declared, path, names, options, standing=standing, left_out=left_out)
    if dry_run:
        (print_json if as_json else print_outline)(outline(plan, jobs, out, allowed))
        return
    for key, why in left_out.items():
        log.warning("%s is left out. %s", key.partition(".")[2], why)
    run_study(plan, jobs, out, reboot=reboot, bind=bind, budget=allowed)
    publish([out], out / "report", None, as_json)
