"""For each point: a load whose log is judged, the timed tests, and last of all the trace."""

import os
import re
import signal
from dataclasses import dataclass
from pathlib import Path

import placement
import weights
from weights import Model

from iommu_testbed.kit import children, cpus, hub, nsys, phases
from iommu_testbed.kit.copies import report_copies, thinned
from iommu_testbed.kit.messages import BAD_INPUT, FAILED, MISSING, RefusalError, say
from iommu_testbed.logs import LogError, Reading, llama_bench

# Where Figs. 4 and 5 of the paper divide activations from weights, in bytes.
SMALL, LARGE = 10**5, 10**7


@dataclass(frozen=True)
class Point:
    model: str
    prompt_len: int
    gen_len: int
    cpu_layers: int
    threads: int
    repeats: int
    trace_tokens: int
    weights: str
    device: str

    def __str__(self) -> str:
        return f"{self.model} pp{self.prompt_len} tg{self.gen_len} cpu_layers={self.cpu_layers}"

    def layers_on_cpu(self, model: Model) -> int:
        return model.layers if self.device == "cpu" else self.cpu_layers


def _command(point: Point, model: Model, prompt: int, generated: int, repeats: int) -> list[str]:
    options = {"-m": model.path, "-p": prompt, "-n": generated, "-r": repeats, "-o": "json"}
    options["-ngl"] = model.layers - point.layers_on_cpu(model)
    # Left to itself it counts the whole machine's cores, and its threads would wait for each other.
    options["-t"] = point.threads or cpus.cores()
    words = (str(word) for pair in options.items() for word in pair)
    return [os.environ["TESTBED_PROGRAM"], *words]


def _failure(point: Point, status: int, output: str) -> RefusalError:
    if "out of memory" in output:
        return RefusalError(
            MISSING, f"{point} does not fit in memory. Raise cpu_layers, or take a smaller model."
        )
    if status == 128 + signal.SIGILL:
        return RefusalError(
            MISSING,
            "This llama-bench needs instructions that the CPU lacks, such as AVX2. "
            "Build one here, and pass --set program=PATH.",
        )
    last = output.strip().rpartition("\n")[2][:200]
    return RefusalError(
        FAILED, f"llama-bench ended with status {status} on {point}: {last}. See the run's log."
    )


def _mark(line: str) -> None:
    """llama-bench loads the model and warms up in the process that measures."""
    if step := re.match(r"llama-bench: benchmark \S+ (warmup )?(prompt|generation|starting)", line):
        measured = {"prompt": "prefill", "generation": "decode"}.get(step[2], "load")
        phases.phase("warmup" if step[1] else measured)


def _bench(point: Point, argv: list[str]) -> tuple[Reading, str]:
    status, output = children.run("llama-bench", argv, on_line=_mark)
    if status:
        raise _failure(point, status, output)
    try:
        return llama_bench.parse(output), output
    except LogError as error:
        raise RefusalError(FAILED, f"{point}: {error} See the run's log.") from None


def _confirm(index: int, point: Point, model: Model) -> bool:
    """Load once with the log on. It has a line for every token, so the timed pass goes without."""
    reading, log = _bench(point, [*_command(point, model, 0, 1, 1), "-v"])
    say(pins={"llama_cpp": "{build_commit} ({build_number})".format_map(reading.facts)})
    say(facts={"backends": reading.facts.get("backends")})
    say(facts={f"model_type:{point.model}": reading.samples[0].params.get("model_type")})
    if not (loads := llama_bench.loads(log)):
        say(invalid=f"{point}: the load log does not say where the layers went.")
        return False
    load = loads[-1]
    say(metric="layers_on_cpu", value=load.layers - load.offloaded, point=index)
    if point.device != "cpu":
        on_cpu = [layer for layer, device in enumerate(load.devices) if device == "CPU"]
        say(facts={f"cpu_layers:{point.model}:{point.cpu_layers}": on_cpu})
    proven = os.environ.get("TESTBED_DEVICE", "")
    objections = placement.objections(load, log, point.layers_on_cpu(model), proven)
    for objection in objections:
        say(invalid=f"{point}: {objection}")
    return not objections


def _time(index: int, point: Point, model: Model) -> None:
    argv = _command(point, model, point.prompt_len, point.gen_len, point.repeats)
    reading, _ = _bench(point, argv + ["--progress"] * phases.watched())
    phases.phase("check")
    for reason in reading.invalid:
        say(invalid=f"{point}: {reason}")
    for phase, tokens in (("prefill", point.prompt_len), ("decode", point.gen_len)):
        metric = f"{phase}_throughput"
        rates = [sample.value for sample in reading.samples if sample.metric == f"{metric}_repeat"]
        if len(rates) != (point.repeats if tokens else 0):
            say(invalid=f"{point}: {len(rates)} of {point.repeats} {phase} runs were reported.")
        for rate in rates:
            say(metric=metric, value=rate, point=index)


def _trace(index: int, point: Point, model: Model, scratch: Path) -> None:
    say(progress=f"Tracing copies: {point}")
    argv = _command(point, model, 0, point.trace_tokens, 1)
    copies = nsys.copies_of("llama-bench", argv, scratch)
    report_copies(copies, index, str(point))
    for metric, times in (
        ("small_copy_time", [copy.microseconds for copy in copies if copy.size < SMALL]),
        ("large_copy_time", [copy.microseconds for copy in copies if copy.size > LARGE]),
    ):
        for time in thinned(times):
            say(metric=metric, value=time, point=index)


def _models(points: list[Point], scratch: Path) -> dict[str, Model]:
    source = points[0].weights
    names = sorted({point.model for point in points})
    models = {name: weights.locate(name, source, scratch) for name in names}
    for point in points:
        model = models[point.model]
        if point.device != "cpu" and point.cpu_layers >= model.layers:
            raise RefusalError(
                BAD_INPUT,
                f"{point} would leave nothing for the GPU: the model has {model.layers} layers. "
                "Lower cpu_layers, or pass --set device=cpu.",
            )
    random = source.lower() == "dummy"
    say(progress="Hashing the weights")
    digest = hub.files_hash(path for model in models.values() for path in model.files)
    say(pins={"weights": "dummy" if random else "real", "weights_sha256": digest})
    if random:
        say(note="The weights are random, in the real model's shape.")
    return models


def measure(points: list[Point], scratch: Path) -> None:
    if not all(point.prompt_len or point.gen_len for point in points):
        raise RefusalError(BAD_INPUT, "prompt_len and gen_len are both 0. Raise one of them.")
    if points[0].trace_tokens:
        say(pins=nsys.pins())
    models = _models(points, scratch)
    for index, point in enumerate(points):
        say(progress=f"Point {index + 1} of {len(points)}: {point}")
        if not _confirm(index, point, models[point.model]):
            return
        _time(index, point, models[point.model])
    for index, point in enumerate(points):
        if point.trace_tokens:
            _trace(index, point, models[point.model], scratch)
