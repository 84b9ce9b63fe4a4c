"""The report in a terminal: the answer, and the tables of the leading metrics."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from iommu_testbed.report import glance, summary_tables, tables
from iommu_testbed.report.analysis import Analysis, answer
from iommu_testbed.report.wording import plain

MOST_ROWS = 50
MOST_EXPERIMENTS = 3
"""A report with more has only its summary in the terminal."""


def _print_table(console: Console, table: tables.Table) -> None:
    if not table.rows:
        return
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(table.header):
        right = index in table.numeric
        shown.add_column(Text(name), justify="right" if right else "left", overflow="fold")
    for row in table.rows[:MOST_ROWS]:
        shown.add_row(*map(Text, row))
    console.print(Text(f"\n{table.title}", "bold"))
    console.print(shown)
    if len(table.rows) > MOST_ROWS:
        console.print(f"The report's page has the other {len(table.rows) - MOST_ROWS} rows.")
    if table.note:
        console.print(Text(table.note, "dim"))


def print_report(console: Console, analysis: Analysis) -> None:
    console.print(Text(plain(analysis.title), "bold"))
    for notice in analysis.notices:
        console.print(Text(f"Note: {plain(notice.message)}", "yellow"))
    console.print(Text(f"\n{plain(glance.sentence(analysis))}", "bold"))
    if brief := len(analysis.experiments) > MOST_EXPERIMENTS:
        _print_table(console, summary_tables.in_words(analysis))
        _print_table(console, summary_tables.uncompared(analysis))
    for table in (summary_tables.arms(analysis), *summary_tables.probed(analysis)):
        _print_table(console, table)
    for experiment in () if brief else analysis.experiments:
        if experiment.valid_runs:
            _print_table(console, tables.overview(experiment))
        for title, findings in answer(analysis, experiment).items():
            console.print(Text(f"\n{plain(title)}" if title else "", "bold"))
            for finding in findings:
                console.print(
                    Text(plain(f"[{finding.verdict}] {finding.subject}. {finding.message}"))
                )
        swept = [metric for metric in experiment.headline if len(experiment.values[metric]) > 1]
        for table in tables.results(analysis, experiment, swept):
            _print_table(console, table)
    _print_table(console, tables.claims(analysis))
    _print_table(console, tables.left_out(analysis))
