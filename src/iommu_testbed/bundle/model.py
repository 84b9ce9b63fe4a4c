"""What a bundle records. docs/reference/bundles.md describes the format."""

from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, field_validator

from iommu_testbed.catalog.benchmarks import Metric
from iommu_testbed.catalog.variants import Variant
from iommu_testbed.system.formats import Record, Sparse

FORMAT_VERSION = 1
IMPORTED = "imported"
"""What an imported log has for its variant and its target."""
Status = Literal["valid", "invalid", "failed"]
Value = bool | int | FiniteFloat | str


def stored_variant(name: str, table: dict[str, Any]) -> Variant:
    """The variant that a manifest or a plan defines. ValueError if `table` is none."""
    return Variant.model_validate({"description": name} | table | {"name": name})


class Sample(Record):
    """One measurement. Repeats are samples with the same metric and parameters."""

    metric: str
    value: FiniteFloat
    unit: str
    params: dict[str, Value]


class Node(Record):
    """The machine that was measured."""

    target: str
    """What `--on` named."""
    name: str
    """Its host name."""
    kernel: str
    """Its kernel's release."""
    boot_id: str
    """The kernel's id of this boot."""
    emulated: bool
    """True in the lab: timings say nothing about hardware."""
    virtual: bool | None
    """Whether it is a VM; None if that could not be seen."""
    host_mode: str | None
    """In a VM, the mode of its host: `unknown` unless that was proven too. Otherwise None."""
    device: str | None
    """The PCI address of the measured device."""


class Peer(Record):
    """A further node of a job. The fields mean what they do in the manifest, for that node."""

    node: Node
    observed: str
    proof: dict[Literal["before", "after"], dict[str, Any]]
    pins: dict[str, str]
    facts: dict[str, Any] = {}


class Imported(Record):
    """Another tool's log. Nothing proves what it ran under."""

    tool: str
    file: str
    sha256: str


class Manifest(Record, Sparse):
    optional = ("env", "command", "axes", "imported")

    format_version: int = FORMAT_VERSION
    """The version of this format."""
    id: str
    """The name of the bundle's folder when it was sealed."""
    testbed_version: str
    """The release that measured."""
    started: str
    """ISO 8601, in UTC."""
    duration_s: FiniteFloat
    """The length of the measurement, in seconds."""
    status: Status
    """Only valid runs enter a statistic."""
    reasons: list[str] = []
    """Why the run is not valid."""
    notes: list[str] = []
    """What a reader of its numbers must know."""
    requested: str
    """The variant that was asked for, or `current`."""
    variants: dict[str, dict[str, Any]] = {}
    """How it was defined, and in a VM its host's too. The first release did not record this."""
    observed: str
    """The mode of the measured device: off, pt, lazy, strict or unknown."""
    proof: dict[Literal["before", "after"], dict[str, Any]]
    """The verdicts, as `testbed verify --json` prints them."""
    node: Node
    """The machine that was measured."""
    peers: list[Peer] = []
    """The other nodes of a job on several, from rank 1 on. The rest describes rank 0's."""
    benchmark: str
    """The benchmark's name."""
    params: dict[str, Value | Annotated[list[Value], Field(min_length=1)]]
    """The effective parameters. A list was swept."""
    env: dict[str, str] = {}
    """The variables that its arm declares."""
    command: list[str] = []
    """For a command of the user's own, its words."""
    metrics: dict[str, Metric]
    """Each metric's description, unit and better direction."""
    axes: dict[str, str] = {}
    """Labels for its parameters."""
    imported: Imported | None = None
    """For an imported log, its `tool`, `file` and `sha256`."""
    pins: dict[str, str]
    """Versions and hashes of everything that ran. Arms of a fair comparison agree on these."""
    facts: dict[str, Any] = {}
    """What the driver observed, which may differ from run to run."""
    labels: dict[str, str] = {}
    """The run's place in a study."""

    @field_validator("variants")
    @classmethod
    def _are_variants(cls, tables: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, table in tables.items():
            stored_variant(name, table)
        return tables
