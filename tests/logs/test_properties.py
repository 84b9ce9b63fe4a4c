"""What holds for every parser, whatever is done to a log."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import OWN, disguises, parse, text_of, values

from iommu_testbed.logs import LogError, tools

# A table is not a program's output, and test_table.py has its properties.
TOOLS = set(tools.TOOLS) - {"csv"}

LOGS = {f"{p.parent.name}/{p.name}": text_of(p) for p in sorted(OWN.glob("*/*"))}
_TOKEN = re.compile(r'"[^"\n]*"|[\w.+-]+|\S')
_ODD = [
    "",
    "0",
    "-1",
    "nan",
    "NaN",
    "1e999",
    "9" * 5000,
    "²",
    "[]",
    "{}",
    "null",
    '"\\ud800"',
    "\n",
]


def read(name, text):
    return parse(name.partition("/")[0], text)


def test_every_tool_has_a_log_here():
    assert {name.partition("/")[0] for name in LOGS} == set(TOOLS)


@pytest.mark.parametrize("name", LOGS)
def test_terminals_and_launchers_change_nothing(name):
    whole = read(name, LOGS[name])
    for guise in disguises(LOGS[name]):
        assert read(name, guise) == whole
    assert read(name, LOGS[name].rstrip()) == whole


@pytest.mark.parametrize("name", LOGS)
def test_a_log_cut_inside_any_number_never_gives_a_wrong_one(name):
    text = LOGS[name]
    whole = [(sample.metric, sample.value) for sample in read(name, text).samples]
    for digit in re.finditer(r"\d", text):
        with suppress(LogError):
            found = [
                (sample.metric, sample.value)
                for sample in read(name, text[: digit.start()]).samples
            ]
            assert found == whole[: len(found)], text[: digit.start()]


@pytest.mark.parametrize("name", LOGS)
def test_no_other_tool_takes_it_for_its_own(name):
    for tool in set(TOOLS) - {name.partition("/")[0]}:
        with pytest.raises(LogError):
            parse(tool, LOGS[name])


@settings(max_examples=200)
@given(st.sampled_from(sorted(LOGS)), st.data())
def test_a_damaged_log_gives_sound_samples_or_an_error(name, data):
    text = LOGS[name]
    for _ in range(data.draw(st.integers(1, 3))):
        tokens = list(_TOKEN.finditer(text))
        token = tokens[data.draw(st.integers(0, len(tokens) - 1))]
        odd = data.draw(st.sampled_from(_ODD) | st.text(max_size=4))
        text = text[: token.start()] + odd + text[token.end() :]
    with suppress(LogError):
        reading = read(name, text)
        assert all(sample.value >= 0 for sample in reading.samples)
        json.dumps(vars(reading), allow_nan=False, ensure_ascii=False).encode()


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 2**40), st.integers(1, 10**7)), min_size=1, unique=True))
def test_any_perftest_table_comes_back(rows):
    head = " #bytes  #iterations  BW peak[Gb/sec]  BW average[Gb/sec]  MsgRate[Mpps]\n"
    body = "".join(f" {size:<7} 1000  0.00  {rate / 100:<7.2f}\t0.500000\n" for size, rate in rows)
    reading = parse("perftest", head + body + "-" * 80)
    assert values(reading, "bandwidth") == [rate / 100 for _, rate in rows]
    assert not reading.invalid


@settings(max_examples=50)
@given(st.lists(st.integers(1, 10**9), min_size=1), st.integers(1, 8))
def test_torchtitans_rate_is_for_one_device_however_many_ranks_print_it(rates, ranks):
    text = "".join(
        f"{rank}: step: {step:2}  loss:  1.0000  tps: {rate:,}  mfu: 1.00%\n"
        for step, rate in enumerate(rates, 2)
        for rank in range(ranks)
    )
    assert values(parse("torchtitan", text), "device_throughput") == rates
