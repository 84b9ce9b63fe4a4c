"""An archive's word that another testbed packed it excuses wording, and nothing else."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
from pathlib import Path

import pytest
from support.forging import editing, relabel, released, reseal

from iommu_testbed.api import load
from iommu_testbed.artifact.archive import extract_archive
from iommu_testbed.artifact.compare import same_content
from iommu_testbed.artifact.pack import pack
from iommu_testbed.artifact.reproduce import reproduce
from iommu_testbed.artifact.restate import restate
from iommu_testbed.errors import TestbedError
from iommu_testbed.images.archive import open_archive
from iommu_testbed.system.checksums import write_sums

CORRECTED = Path(__file__).with_name("corrected-since.tar.gz")
"""Simulated, and packed by be582db: two boots of a count of 12 or 13, and a sweep with a gap."""
TEXTS = ["effects.csv", "claims.csv", "report.json", "report.md", "tables.tex", "index.html"]


@pytest.fixture
def old(tmp_path):
    extract_archive(CORRECTED, tmp_path / "artifact")
    return tmp_path / "artifact"


def edit(path, was, now):
    assert was.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(was.encode(), now.encode(), 1))


def test_an_honest_old_archive_reproduces_and_its_corrections_are_said(testbed):
    done = testbed("reproduce", CORRECTED, "--json")
    assert (done.returncode, done.json["different"]) == (0, [])
    assert sorted(done.json["same_numbers"]) == sorted(TEXTS)
    *counts, claim = done.json["corrected"]
    assert len(counts) == 2 and all('"higher", which is not confirmed' in c for c in counts)
    assert all("Its interval was not compared" in count for count in counts)
    assert '"reproduced", which is not confirmed' in claim and claim in done.stderr
    assert "their wording was not compared" in done.stderr


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    extract_archive(CORRECTED, folder)
    results = load(folder / "study")
    results._analysis = restate(results._analysis, folder / "report")[0]
    return results.write(folder / "ours").parent, results._analysis


@pytest.mark.parametrize(
    ("name", "was", "now"),
    [
        ("effects.csv", "0.90016012", "0.80016012"),
        ("effects.csv", ",slower,", ",faster,"),
        ("effects.csv", ",ratio,", ",ratios,"),
        ("claims.csv", "not reproduced", "reproduced"),
        ("report.json", "0.90016012", "0.80016012"),
        ("report.json", '"effects"', '"others"'),
        ("tables.tex", "0.900 &", "0.800 &"),
        ("tables.tex", "$-$10.0", "+10.0"),
        ("tables.tex", "& slower", "& equivalent"),
        ("tables.tex", "share & off & strict", "share & strict & off"),
        ("tables.tex", "equivalence is 2", "equivalence is 20"),
        ("tables.tex", "Simulated rate (op/s), compared", "Simulated count (events), compared"),
        ("tables.tex", "    Boots & 2 & 2 \\\\\n", ""),
        ("tables.tex", "\\bottomrule", "Boots & 12 & 12 \\\\ \\bottomrule"),
        ("report.md", "| 0.900 |", "| 0.800 |"),
        ("report.md", "**slower**", "**faster**"),
        ("report.md", "From -10.1%", "From -20.1%"),
        ("index.html", ">0.900<", ">0.800<"),
        ("index.html", ">not reproduced<", ">reproduced<"),
        ("index.html", "From -10.1%", "From -20.1%"),
    ],
)
def test_no_edit_of_a_table_a_number_or_a_verdict_passes_for_wording(old, expected, name, was, now):
    ours, analysis = expected
    assert same_content(old / "report" / name, ours / name, analysis)
    edit(old / "report" / name, was, now)
    assert not same_content(old / "report" / name, ours / name, analysis)


def test_todays_tables_may_gain_a_column(expected, tmp_path):
    ours, analysis = expected
    lines = (ours / "levels.csv").read_text().splitlines()
    (tmp_path / "levels.csv").write_text("".join(f"new,{line}\n" for line in lines))
    assert same_content(ours / "levels.csv", tmp_path / "levels.csv", analysis)
    assert not same_content(tmp_path / "levels.csv", ours / "levels.csv", analysis)


@pytest.mark.parametrize("claim", [{"report_code": "0" * 64}, {"drawn_with": {}}], ids=list)
def test_edited_tables_fail_whatever_the_index_claims(old, tmp_path, claim):
    pack(old / "study", tmp_path / "new.tar.gz")
    extract_archive(tmp_path / "new.tar.gz", new := tmp_path / "new")
    with editing(new / "artifact.json") as index:
        index |= claim
    for name in ("index.html", "report.md", "tables.tex"):
        edit(new / "report" / name, "0.900", "0.800")
    # A verdict that today's report withholds cannot be put in, as though it were an old one.
    edit(new / "report/claims.csv", "inconclusive", "reproduced")
    (new / "report/levels.csv").rename(new / "report/nicer.tex")
    edit(new / "study.toml", "boots = 2", "boots = 3")
    write_sums(new)
    assert reproduce(new, tmp_path / "out").different == [
        *("claims.csv", "index.html", "levels.csv", "nicer.tex", "report.md", "tables.tex"),
        "study.toml",
    ]


def test_an_estimate_is_compared_even_where_its_verdict_was_corrected(old, tmp_path):
    edit(old / "report/effects.csv", "2,1.0833333,1.0,", "2,2.0833333,1.0,")
    edit(old / "report/claims.csv", "0.86957366", "0.88957366")
    write_sums(old)
    assert reproduce(old, tmp_path / "out").different == ["claims.csv", "effects.csv"]


def test_a_figure_that_was_not_compared_is_never_called_reproduced(old, testbed):
    (old / "report/figures/work-rate-overhead.svg").write_text("<svg/>")
    write_sums(old)
    done = testbed("reproduce", old, "--json")
    assert "figures/work-rate-overhead.svg" in done.json["redrawn"]
    assert "figures/work-rate-overhead.svg" not in done.json["same_numbers"]
    assert "were NOT compared" in done.stderr


def test_exchanged_arms_do_not_reproduce(tmp_path):
    extract_archive(released(tmp_path, "artifact.tar.gz"), root := tmp_path / "artifact")
    for was, now in (("lazy", "strict"), ("strict", "lazy")):
        relabel(min(root.glob(f"study/runs/*-{was}-*")), now, everywhere=True)
    reseal(root / "study")
    write_sums(root)
    with pytest.raises(TestbedError, match=r"but snapshot-before\.json has lazy"):
        reproduce(root, tmp_path / "out")


def archive_of(path, members):
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in members.items():
            member = tarfile.TarInfo("placeholder")
            member.size, member.pax_headers = len(data), {"path": name}
            tar.addfile(member, io.BytesIO(data))
    return path


@pytest.mark.parametrize("read", [reproduce, open_archive])
@pytest.mark.parametrize(
    "name", ["a\0b", "\x1b[2J\x9b", "a/" * 1500 + "b", "x" * 300, "a\udcff"], ids=range(5)
)
def test_an_odd_name_is_refused_and_not_printed(tmp_path, read, name):
    with pytest.raises(TestbedError, match=r"which no (artifact|export)") as caught:
        read(archive_of(tmp_path / "odd.tar", {f"artifact/{name}": b""}), tmp_path / "out")
    assert caught.value.cause.isprintable() and len(caught.value.cause) < 500


def test_deep_nesting_is_an_error_like_any_other(old, testbed, tmp_path):
    (old / "artifact.json").write_text("[" * 10**5)
    write_sums(old)
    with pytest.raises(TestbedError, match=r"no artifact\.json that can be read"):
        reproduce(old, tmp_path / "out")
    with pytest.raises(TestbedError, match="not a whole archive"):
        open_archive(archive_of(tmp_path / "a.tar", {"inputs.json": b"[" * 10**5}), tmp_path)
    header = tarfile.TarInfo("pax")
    header.type = tarfile.XHDTYPE
    (tmp_path / "b.tar").write_bytes(header.tobuf() * 2000)
    for read in (reproduce, open_archive):
        with pytest.raises(TestbedError, match=r"is damaged|not a whole archive"):
            read(tmp_path / "b.tar", tmp_path / "out")


@pytest.mark.parametrize("compress", [lzma.compress, bz2.compress, gzip.compress])
def test_a_damaged_stream_is_damage(tmp_path, compress):
    draw = random.Random(1)
    members = {f"artifact/{n}": draw.randbytes(20_000) + bytes(50_000) for n in range(20)}
    whole = compress(archive_of(tmp_path / "a.tar", members).read_bytes())
    for at in draw.sample(range(20, len(whole)), 5):
        (tmp_path / "bad").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        for read in (reproduce, open_archive):
            with pytest.raises(TestbedError, match=r"is damaged|not a whole archive"):
                read(tmp_path / "bad", tmp_path / "out")
