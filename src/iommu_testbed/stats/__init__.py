"""Intervals and verdicts. The unit is the boot; docs/explanation/statistics.md says why."""
