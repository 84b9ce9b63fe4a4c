import json
import os
from pathlib import Path

import pytest
from release.cases import RELEASES
from release.surface import dumps, losses


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def hold():
    """Compares a surface with its record, or writes a missing one of the release being recorded."""

    def compare(release, name, now):
        record = Path(release, f"{name}.json")
        if not record.exists() and os.environ.get("TESTBED_RECORD_RELEASE") == release.name:
            record.parent.mkdir(exist_ok=True)
            record.write_text(dumps(now) + "\n")
        if lost := losses(json.loads(record.read_text()), json.loads(json.dumps(now)), name):
            title = f"This breaks release {release.name} ({record}; see tests/release/README.md):"
            pytest.fail("\n  ".join([title, *lost]), pytrace=False)

    return compare
