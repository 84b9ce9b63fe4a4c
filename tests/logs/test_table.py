"""Tables as people and spreadsheets save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.logs import parse, values

from iommu_testbed.logs import LogError

WIDE = "memory,Copy time (us),bytes\npinned,1.5,4096\npageable,-2,8192\n"


@pytest.mark.parametrize(
    "text",
    [
        WIDE,
        "\ufeff" + WIDE.replace("\n", "\r\n"),
        WIDE.replace(",", ";").replace(".", ","),
        "sep=;\n" + WIDE.replace(",", ";"),
        WIDE.replace(",", "\t") + "\t\t\n\n",
        "# From the second node\n" + WIDE.replace(",", ", ").replace("memory", "MEMORY").strip(),
        "metric,value,unit,memory,bytes\nCopy time,1.5,us,pinned,4096\n"
        "copy_time,-2,us,pageable,8192",
    ],
)
def test_each_spelling_gives_the_same_samples(text):
    reading = parse("csv", text, by=["Bytes"])
    assert not reading.invalid
    assert reading.samples == [
        ("copy_time", 1.5, "us", {"memory": "pinned", "bytes": 4096}),
        ("copy_time", -2, "us", {"memory": "pageable", "bytes": 8192}),
    ]


@pytest.mark.parametrize("text", ["", "1,2\n3,4\n", "a,b\nx,y\n", "a,A\n1,2\n", 'a\n"1\n'])
def test_what_is_no_table_of_samples_is_refused(text):
    with pytest.raises(LogError):
        parse("csv", text)


def test_a_bad_cell_spoils_the_run_and_an_empty_one_does_not():
    assert parse("csv", "a,b\n1,2\n3,4\n5,oops\n").invalid == ["A value of b is not a number."]
    assert parse("csv", "a,b\n1,2\n3\n").invalid
    sparse = parse("csv", "a,b\n1,2\n3,\n")
    assert (sparse.invalid, values(sparse, "b")) == ([], [2])


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1), st.sampled_from(",;\t")
)
def test_any_column_comes_back(numbers, delimiter):
    text = "".join(f"x{delimiter}{n!r}\n" for n in numbers)
    assert values(parse("csv", f"kind{delimiter}v\n{text}"), "v") == numbers


@pytest.mark.parametrize(
    "text",
    [
        'size,rate (MB/s)\n"4,096","1,200.25"\n',
        "size\trate (MB/s)\n4,096\t1,200.25\n",
        "size;rate (MB/s)\n4.096;1.200,25\n",
        "size;rate (MB/s)\n4\u00a0096;1\u00a0200,25\n",
        "size,rate\uff08MB/s\uff09\n4096.0,1200.25\n",
    ],
)
def test_numbers_as_spreadsheets_write_them(text):
    assert parse("csv", text, by=["size"]).samples == [("rate", 1200.25, "MB/s", {"size": 4096})]


def test_a_column_with_units_in_its_cells_is_not_lost_in_silence():
    [note] = parse("csv", "time,rate\n1.5 ms,3\n2.5 ms,4\n").notes
    assert note.startswith("time is read as a label")
