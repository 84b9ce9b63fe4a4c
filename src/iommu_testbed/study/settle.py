"""Which experiments need no more boots. docs/explanation/statistics.md has the rule."""

import math
from collections import defaultdict

from iommu_testbed.bundle.study import StudyFolder
from iommu_testbed.catalog.studies import Study
from iommu_testbed.report.claims import NOT_MEASURED, NOT_REPRODUCED, REPRODUCED, judge_claim
from iommu_testbed.report.data import Experiment
from iommu_testbed.report.effects import Effect, effects
from iommu_testbed.report.gather import Options, study_results
from iommu_testbed.stats.sequential import FIRST_LOOK, narrow


def _reach(effect: Effect) -> float:
    """Half its interval, as a share."""
    if effect.interval is None:
        return math.inf
    low, high = effect.interval
    if effect.ratio is not None:
        return math.log(high / low) / 2
    return 0 if low == high else (high - low) / 2 / (abs(effect.difference) or 1e-300)


def _why(study: Study, name: str, experiment: Experiment) -> str:
    found = list(effects(experiment, experiment.headline))
    if not found or min(effect.boots for effect in found) < FIRST_LOOK:
        return ""
    claims = (judge_claim(c, study, experiment) for c in study.claims if c.experiment == name)
    verdicts = {judgement.verdict for judgement in claims} - {NOT_MEASURED}
    if verdicts and verdicts <= {REPRODUCED, NOT_REPRODUCED}:
        return "its claims are settled"
    sweeps = defaultdict(list)
    for effect in found:
        sweeps[effect.metric, effect.contrast].append(_reach(effect))
    enough = all(narrow(reaches, experiment.margin) for reaches in sweeps.values())
    return "its intervals are narrow enough" if enough else ""


def settled(folder: StudyFolder) -> dict[str, str]:
    """Each such experiment, and why, by the runs of all nodes so far."""
    experiments = study_results(folder, Options()).experiments
    found = {name: _why(folder.plan.study, name, its) for name, its in experiments.items()}
    return {name: why for name, why in found.items() if why}
