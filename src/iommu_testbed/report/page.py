"""The report as one HTML page that loads nothing else."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from iommu_testbed.report import glance, summary_tables, tables
from iommu_testbed.report.analysis import Analysis, answer
from iommu_testbed.report.charts import Chart
from iommu_testbed.report.draw import figure, render
from iommu_testbed.report.forest import forest


def figures(analysis: Analysis, charts: Sequence[Chart]) -> Iterator[tuple[str, Figure]]:
    """Every figure of the report, with the name of its files."""
    if lines := glance.lines(analysis):
        yield glance.GLANCE, forest(lines)
    yield from ((chart.name, figure(chart)) for chart in charts)


def page(analysis: Analysis, charts: Sequence[Chart], svgs: Mapping[str, bytes]) -> str:
    lines = glance.lines(analysis)
    drawn = [svgs[glance.GLANCE], render(forest(lines, narrow=True))["svg"]] if lines else []
    pictures = [base64.b64encode(svg).decode() for svg in drawn]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        analysis=analysis,
        answer=answer,
        tables=tables,
        summary_tables=summary_tables,
        sentence=glance.sentence(analysis),
        pictures=pictures,
        unit=" or ".join(dict.fromkeys(experiment.unit for experiment in analysis.experiments)),
        figures=[(chart, base64.b64encode(svgs[chart.name]).decode()) for chart in charts],
    )
