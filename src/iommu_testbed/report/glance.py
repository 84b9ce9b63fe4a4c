"""The answer in one sentence, and the lines of the one picture that goes with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from iommu_testbed.report import why, wording
from iommu_testbed.report.analysis import Analysis
from iommu_testbed.report.claims import NOT_MEASURED, NOT_REPRODUCED, REPRODUCED, Judgement
from iommu_testbed.report.data import Experiment
from iommu_testbed.report.effects import (
    INCONCLUSIVE,
    NO_VERDICT,
    Contrast,
    Effect,
    Interval,
    contrasts,
    overall,
)

GLANCE = "at-a-glance"
"""The name of the picture's files."""
MOST_LINES = 30
_LISTED = 3
"""A sweep of more points is shown by its mean."""
PERCENT = "Change (%)"


@dataclass(frozen=True)
class Line:
    label: str
    axis: str
    measured: Interval
    """The least and the greatest estimate; for one point, the same twice."""
    interval: Interval | None
    verdict: str
    published: Interval | None = None


def _in_percent(ratios: Interval) -> Interval:
    return 100 * (ratios[0] - 1), 100 * (ratios[1] - 1)


def caveat(experiment: Experiment, metric: str) -> str:
    if experiment.emulated_timing(metric):
        return wording.EMULATED_LABEL
    return wording.CPU_LABEL if experiment.on_cpu else wording.UNPROVEN_LABEL * experiment.unproven


def _leading(
    analysis: Analysis, experiment: Experiment, contrast: Contrast, metric: str
) -> list[tuple[Effect, str]]:
    """A few effects that stand for a sweep, each with where it is."""
    sweep = [
        e for e in analysis.effects[experiment.name] if (e.contrast, e.metric) == (contrast, metric)
    ]
    if len(sweep) <= _LISTED:
        return [
            (effect, f"at {wording.point(effect.point)}" * bool(effect.point)) for effect in sweep
        ]
    mean = overall(experiment, contrast, metric)
    return [(mean, f"on average over {len(sweep)} points")] if mean else []


def _effect_lines(analysis: Analysis, experiment: Experiment) -> Iterator[Line]:
    metrics = experiment.headline[: 2 if len(analysis.experiments) < 4 else 1]
    for metric in metrics:
        about = experiment.metrics[metric]
        its = (e for e in analysis.effects[experiment.name] if e.metric == metric)
        # The cost splits into factors only where every pair has a ratio.
        splits = all(effect.ratio is not None for effect in its)
        for contrast in contrasts(experiment):
            if contrast.isolates and not (splits or contrast[:2] in experiment.further):
                continue
            for effect, where in _leading(analysis, experiment, contrast, metric):
                name = f"{experiment.name}: " * (len(analysis.experiments) > 1)
                label = f"{name}{wording.comparison(contrast)}: {about.description} {where}".strip()
                label += f" ({note})" if (note := caveat(experiment, metric)) else ""
                if effect.ratio is None:
                    size = (effect.difference, effect.difference)
                    axis = f"Difference in {about.description} ({about.unit})"
                    yield Line(label, axis, size, effect.interval, effect.verdict)
                else:
                    size, ends = (effect.ratio, effect.ratio), effect.interval
                    yield Line(
                        label,
                        PERCENT,
                        _in_percent(size),
                        ends and _in_percent(ends),
                        effect.verdict,
                    )


def _claim_line(judgement: Judgement) -> Line | None:
    claim = judgement.claim
    if not judgement.measured or not (amount := claim.percent or claim.ratio):
        return None
    ends = [end for end in (amount.min, amount.max) if end is not None]
    published = (ends[0], ends[-1]) if claim.percent else _in_percent((ends[0], ends[-1]))
    label = f"{judgement.experiment}, {claim.source.rpartition(', ')[2]}: {claim.text}"
    interval = judgement.interval and _in_percent(judgement.interval)
    return Line(
        label, PERCENT, _in_percent(judgement.measured), interval, judgement.verdict, published
    )


def lines(analysis: Analysis) -> list[Line]:
    """In the experiments' order: each one's published claims, or else its leading effects."""
    found = []
    for experiment in analysis.experiments:
        own = (j for j in analysis.judgements if j.experiment == experiment.name)
        claims = list(filter(None, map(_claim_line, own)))
        found += claims
        if not claims or len(analysis.experiments) == 1 or experiment.further:
            found += _effect_lines(analysis, experiment)
    return found


def _main(experiment: Experiment) -> Contrast | None:
    """The pair that was asked for, or else the last arm against the baseline."""
    found = contrasts(experiment)
    asked = [contrast for contrast in found if contrast[:2] in experiment.further]
    against_first = [contrast for contrast in found if contrast.baseline == found[0].baseline]
    return asked[0] if asked else against_first[-1] if found else None


def _statement(experiment: Experiment, effect: Effect, where: str) -> str:
    about, (arm, baseline, _) = experiment.metrics[effect.metric], effect.contrast
    size = wording.change(effect) + f" {about.unit}" * (effect.ratio is None)
    if effect.interval:
        spell = wording.number if effect.ratio is None else wording.percent
        size += f" (95% interval {' to '.join(map(spell, effect.interval))})"
    text = f"{about.description}: {size} under {arm} against {baseline} {where}".strip()
    label = caveat(experiment, effect.metric)
    if effect.verdict == NO_VERDICT:
        text += f", with no verdict ({label or wording.in_units(experiment, effect.reason)})"
    else:
        text += f", which is {effect.verdict}" + f" ({label})" * bool(label)
    supports = {
        c.supports
        for c in why.causes(experiment)
        if c.contrast == effect.contrast and set(c.point) <= set(effect.point)
    }
    return text + "".join(f"; the counts support {each}" for each in supports)


def sentence(analysis: Analysis) -> str:
    tally = Counter(judgement.verdict for judgement in analysis.judgements)
    if tally.total() - tally[NOT_MEASURED] > 1:
        verdicts = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_MEASURED)
        parts = [f"{tally[v]} {'is' if tally[v] == 1 else 'are'} {v}" for v in verdicts if tally[v]]
        listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
        return f"Of {tally.total()} published claims, {listed}."
    found = [
        (experiment, *_leading(analysis, experiment, contrast, metric)[0])
        for experiment in analysis.experiments
        if (contrast := _main(experiment))
        for metric in experiment.headline[:1]
        if _leading(analysis, experiment, contrast, metric)
    ]
    if not found:
        runs = [run.manifest for _, run in analysis.runs if run.valid]
        gpus = " and ".join(dict.fromkeys(m.pins["gpu"] for m in runs if "gpu" in m.pins))
        kinds = dict.fromkeys(manifest.benchmark for manifest in runs)
        names = ", ".join(kinds) if len(kinds) <= _LISTED else f"{len(kinds)} benchmarks"
        what = (
            wording.count(len(runs), "valid run")
            + f" of {names}" * bool(names)
            + f" on {gpus}" * bool(gpus)
        )
        return f"This report has {what}, and no two arms to compare."
    experiment, effect, where = max(found, key=lambda its: abs((its[1].ratio or 1) - 1))
    lead = f"The largest effect is in {experiment.name}. " * (len(found) > 1)
    return f"{lead}{_statement(experiment, effect, where)}."
