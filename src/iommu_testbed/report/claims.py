"""Judges published claims by what a study measured."""

import math
import statistics
from collections.abc import Collection
from dataclasses import dataclass, replace

from iommu_testbed.catalog.studies import DEFAULT_BOOTS, Claim, Range, Study, matches
from iommu_testbed.report.data import Experiment, Point
from iommu_testbed.report.effects import (
    COARSE,
    EMULATED,
    INCONCLUSIVE,
    ON_CPU,
    ONE_BOOT,
    Interval,
    Values,
    coarse,
    interval_of,
    no_verdict_reason,
    shared,
)
from iommu_testbed.stats.decide import more_boots
from iommu_testbed.stats.estimate import Estimate, one_sample

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
NOT_MEASURED = "not measured"
IN_PART = "some of the points that it is about were not measured"
EFFECT_TOLERANCE = 1 / 3
VALUE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Judgement:
    """Amounts are ratios, or for a claim of a `value`, in the metric's unit."""

    claim: Claim
    verdict: str
    reason: str = ""
    experiment: str = ""
    unit: str = ""
    accepted: Interval | None = None
    """The claimed amount with its tolerance; an open end is infinite."""
    measured: Interval | None = None
    """The least and the greatest estimate among the points that were judged."""
    interval: Interval | None = None
    """From the lowest of their lower limits to the highest of their upper ones."""
    peak: Point | None = None
    more_boots: int | None = None


def _accepted(claim: Claim, margin: float) -> Interval:
    amount = claim.percent or claim.ratio or claim.value
    assert isinstance(amount, Range)
    scale, offset = (0.01, 1) if claim.percent else (1, 0)

    def widened(end: float | None, sign: int) -> float:
        if end is None:
            return sign * math.inf
        end = offset + scale * end
        if claim.tolerance is not None:
            return end + sign * scale * claim.tolerance
        if claim.value:
            return end + sign * VALUE_TOLERANCE * abs(end)
        return end + sign * max(EFFECT_TOLERANCE * abs(end - 1), margin)

    return widened(amount.min, -1), widened(amount.max, 1)


def _evidence(claim: Claim, study: Study, experiment: Experiment) -> dict[Point, Values] | str:
    """At each selected point, every block's value or log ratio; or else why there are none."""
    arm, baseline = study.sides(claim)
    points = experiment.values.get(claim.metric or "", {})
    found: dict[Point, Values] = {}
    for point, arms in points.items():
        if arm not in arms or not matches(claim.where, experiment.fixed | dict(point)):
            continue
        if claim.value:
            found[point] = arms[arm]
            continue
        wanted = dict(point) | claim.against
        others = (
            [point] if not claim.against else [p for p in points if matches({**wanted}, dict(p))]
        )
        if not others or (others[0], baseline) == (point, arm):
            continue
        above, below = shared(arms[arm], points[others[0]].get(baseline, {}), paired=True)
        if above and min(*above.values(), *below.values()) <= 0:
            return "a boot measured zero, which has no ratio"
        if above:
            found[point] = {boot: math.log(above[boot] / below[boot]) for boot in above}
    if claim.over == "mean" and found:
        sweeps = list(found.values())
        blocks = [boot for boot in sweeps[0] if all(boot in values for values in sweeps)]
        means = {boot: statistics.fmean(values[boot] for values in sweeps) for boot in blocks}
        found = {(): means} if means else {}
    return found or "no valid runs have the points that it is about"


def _lacking(claim: Claim, study: Study, experiment: Experiment) -> bool:
    """Whether the claim is about points at which its arms cannot be compared."""
    sides = study.sides(claim)[: 1 if claim.value else 2]
    for point in experiment.unmeasured(*sides):
        where = {key: wanted for key, wanted in claim.where.items() if key in point}
        below = {key: value for key, value in claim.against.items() if key in point}
        if matches(where, point) or (below and matches(where | below, point)):
            return True
    chosen = {
        point: arms
        for point, arms in experiment.values.get(claim.metric or "", {}).items()
        if matches(claim.where, experiment.fixed | dict(point))
    }
    named = [
        (k, v) for k, listed in claim.where.items() if isinstance(listed, list) for v in listed
    ]
    return any(arm not in arms for arms in chosen.values() for arm in sides) or not all(
        any(matches({key: value}, experiment.fixed | dict(point)) for point in chosen)
        for key, value in named
    )


def _against(interval: Interval, accepted: Interval) -> str:
    if accepted[0] <= interval[0] and interval[1] <= accepted[1]:
        return REPRODUCED
    return (
        NOT_REPRODUCED if interval[1] < accepted[0] or interval[0] > accepted[1] else INCONCLUSIVE
    )


def _needed(estimate: Estimate, accepted: Interval, comparisons: int, *, logs: bool) -> int | None:
    ends = [math.log(end) for end in accepted if end > 0] if logs else list(accepted)
    distance = min((abs(float(estimate.mean) - end) for end in ends), default=math.inf)
    return more_boots(estimate, distance, comparisons)


def _peak_verdict(
    result: Judgement, limits: dict[Point, Interval], near: list[Point], *, upwards: bool
) -> Judgement:
    """Intervals that hold together also bound the most extreme of their points."""
    assert result.accepted
    extreme = max if upwards else min
    interval = extreme(x[0] for x in limits.values()), extreme(x[1] for x in limits.values())
    result = replace(result, interval=interval, verdict=_against(interval, result.accepted))
    if result.peak in near:
        return result
    if upwards:
        excluded = all(limits[point][1] < interval[0] for point in near)
    else:
        excluded = all(limits[point][0] > interval[1] for point in near)
    if excluded:
        return replace(result, verdict=NOT_REPRODUCED, reason="the peak lies elsewhere")
    if result.verdict == REPRODUCED:
        return replace(result, verdict=INCONCLUSIVE, reason="the peak may lie elsewhere")
    return result


def _judge_measured(
    claim: Claim, study: Study, experiment: Experiment | None, counts: Collection[float] = ()
) -> Judgement:
    """With `counts`, allowing for the steps in which they move."""
    if experiment is None or claim.metric is None:
        return Judgement(claim, NOT_MEASURED, "this study has no experiment for it")
    if not experiment.paired and not claim.value:
        why = "its arms stood on different nodes, so no difference is the mode's alone"
        return Judgement(claim, NOT_MEASURED, why, experiment.name)
    accepted, logs = _accepted(claim, experiment.margin), claim.value is None
    result = Judgement(claim, NOT_MEASURED, experiment=experiment.name, accepted=accepted)
    evidence = _evidence(claim, study, experiment)
    if isinstance(evidence, str):
        return replace(result, reason=evidence)
    if experiment.emulated_timing(claim.metric):
        return replace(result, reason=EMULATED)
    if experiment.on_cpu:
        return replace(result, reason=ON_CPU)
    near = [point for point in evidence if matches(claim.near, experiment.fixed | dict(point))]
    if not near:
        return replace(result, reason="no valid runs have the points where the peak is said to lie")

    estimates = {
        point: one_sample(list(values.values()), experiment.looks)
        for point, values in evidence.items()
    }
    if counts:
        estimates = {p: coarse(e, counts, logs=logs) for p, e in estimates.items()}
    means = {p: math.exp(e.mean) if logs else float(e.mean) for p, e in estimates.items()}
    upwards = not logs or sum(end - 1 for end in accepted if math.isfinite(end)) >= 0
    peak = (max if upwards else min)(means, key=means.__getitem__) if claim.over == "peak" else None
    shown = list(means.values()) if peak is None else [means[peak]]
    unit = experiment.metrics[claim.metric].unit if claim.value else ""
    result = replace(
        result, verdict=INCONCLUSIVE, unit=unit, measured=(min(shown), max(shown)), peak=peak
    )
    limits = {}
    for point, estimate in estimates.items():
        limit = interval_of(estimate, len(estimates), logs=logs)
        if (reason := no_verdict_reason(experiment, claim.metric, estimate)) or limit is None:
            needed = DEFAULT_BOOTS - 1 if reason == ONE_BOOT else None
            return replace(result, reason=reason, more_boots=needed)
        limits[point] = limit

    verdicts = {point: _against(limit, accepted) for point, limit in limits.items()}
    if peak is None:
        order = (NOT_REPRODUCED, INCONCLUSIVE, REPRODUCED)
        result = replace(
            result,
            verdict=min(verdicts.values(), key=order.index),
            interval=(min(x[0] for x in limits.values()), max(x[1] for x in limits.values())),
        )
    else:
        result = _peak_verdict(result, limits, near, upwards=upwards)
    if result.verdict != INCONCLUSIVE or result.reason:
        return result
    still_open = [p for p in limits if verdicts[p] == INCONCLUSIVE] if peak is None else [peak]
    needs = {
        p: _needed(estimates[p], accepted, len(limits), logs=logs) or math.inf for p in still_open
    }
    # One point outside the accepted range settles the claim; otherwise all must come inside it.
    outside = [need for p, need in needs.items() if not accepted[0] <= means[p] <= accepted[1]]
    need = min(outside) if outside else max(needs.values())
    return replace(result, more_boots=int(need) if math.isfinite(need) else None)


def judge_claim(claim: Claim, study: Study, experiment: Experiment | None) -> Judgement:
    """One point can refute a claim about each, but it takes them all to settle anything else."""
    result = _judge_measured(claim, study, experiment)
    if result.verdict == NOT_MEASURED:
        return result
    assert experiment and claim.metric
    if result.verdict != INCONCLUSIVE and not experiment.metrics[claim.metric].timing:
        arms = (boots for at in experiment.values[claim.metric].values() for boots in at.values())
        counts = [value for boots in arms for value in boots.values() if value]
        if _judge_measured(claim, study, experiment, counts).verdict == INCONCLUSIVE:
            return replace(result, verdict=INCONCLUSIVE, reason=COARSE, interval=None)
    refuted = result.verdict == NOT_REPRODUCED and claim.over == "each"
    if not refuted and _lacking(claim, study, experiment):
        return replace(result, verdict=INCONCLUSIVE, reason=IN_PART, more_boots=None)
    return result
