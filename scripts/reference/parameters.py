"""Each benchmark's parameters, presets and metrics, from its benchmark.toml."""

from collections.abc import Iterator

from markup import code, table

from iommu_testbed.catalog.benchmarks import Param, benchmarks

INTRODUCTION = """A parameter takes its default, then the preset's value, then that of `--set`.
Where a parameter can be swept, `--set NAME=A,B,C` measures each of those values in one run."""


def _values(param: Param) -> str:
    if param.choices:
        return ", ".join(map(code, param.choices))
    ends = (("from", param.min), ("up to", param.max))
    return " ".join(f"{word} {end:.12g}" for word, end in ends if end is not None)


def blocks() -> Iterator[str]:
    yield from ("# Parameters and metrics", INTRODUCTION)
    for name, entry in benchmarks().items():
        yield from (f"## {name}", f"{entry.description}.")
        yield table(
            ["Parameter", "Default", "Values", "Sweeps", "Meaning"],
            (
                [code(key), code(p.default), _values(p), "yes" if p.sweep else "no", p.description]
                for key, p in entry.params.items()
            ),
        )
        if entry.presets:
            yield table(
                ["Preset", "Sets"],
                (
                    [code(key), ", ".join(f"{k} = {code(v)}" for k, v in values.items())]
                    for key, values in entry.presets.items()
                ),
            )
        yield table(
            ["Metric", "Unit", "Better", "Meaning"],
            ([code(key), m.unit, m.better, m.description] for key, m in entry.metrics.items()),
        )
