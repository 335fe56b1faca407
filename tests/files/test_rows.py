"""CSV and Parquet with the columns of moe_expert_trace."""

import csv
import io
import os
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from moescope_collector.errors import UserError
from moescope_collector.files import Choice, checks, read_file, read_routing
from moescope_collector.files.rows import table
from moescope_collector.files.trace_windows import trace_batches
from moescope_collector.files.windows import Naming
from moescope_schema.imports import Claim

HEADER = ["timestamp", "model", "layer_idx", "expert_idx", "token_count", "gate_score"]
TIMES = [datetime(2027, 1, 2, 14, 0, 10, tzinfo=UTC), datetime(2027, 1, 13, 9, 30, tzinfo=UTC)]
ROWS = [
    (TIMES[0], "modèle", 3, 0, 1234, 0.25),
    (TIMES[0], "modèle", 5, 2, 7, 0.5),
    (TIMES[1], "modèle", 3, 1, 2000, 0.125),
]
SHORT = "layer_idx,expert_idx,token_count\n"


def sheet(separator=",", marks=".", date="%Y-%m-%d %H:%M:%S", header=HEADER, decimals=0, **options):
    """`marks` has the decimal mark, and then the one between thousands if there is one."""
    text, spelling = io.StringIO(), str.maketrans({".": marks[0], ",": marks[1:]})
    writer = csv.writer(text, delimiter=separator, **options)
    writer.writerow(header)
    for time, model, layer, expert, count, gate in ROWS:
        numbers = (f"{count:,.{decimals}f}", str(gate))
        writer.writerow(
            [f"{time:{date}}", model, layer, expert, *(each.translate(spelling) for each in numbers)]
        )
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "rows"
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SPELLINGS = {
    "clean": sheet(),
    "German": sheet(";", ",.", "%d.%m.%Y %H:%M:%S").encode("cp1252"),
    "French": sheet(";", ",\u202f", "%d/%m/%Y %H:%M:%S").encode("utf-8-sig"),
    "Swiss": sheet(";", ".'"),
    "American": sheet(",", ".,", "%m/%d/%y %I:%M:%S %p"),
    "decimal commas in quotes": sheet(",", ",", decimals=2),
    "decimal commas in quotes, and points": sheet(",", ",."),
    "Unicode text": sheet("\t", lineterminator="\r\n").encode("utf-16"),
    "big-endian": b"\xfe\xff" + sheet("|").encode("utf-16-be"),
    "no byte-order mark": sheet().encode("utf-16-le"),
    "old Mac": sheet(lineterminator="\r"),
    "a title in another code page": "Modèle\n".encode("mac-roman") + sheet().encode("cp1252"),
    "quoted": sheet(quoting=csv.QUOTE_ALL, decimals=1),
    "headings": sheet(header=["Timestamp ", "MODEL", "Layer", "Expert ID", " Token Count", "gateScore"]),
    "title": 'sep=;\n"Routing; week 2";;\n;;;;;\n\n' + sheet(";"),
    "empty rows": sheet().replace("\r\n", "\n\n,,,,,\n"),
    "ragged empty rows": sheet().replace("\r\n", "\n  \n,,,,,,,,,\n"),
    "notes on two lines": sheet().replace("\r\n", ',"a\nb"\r\n').replace('"a\nb"', "note", 1),
    "padded": sheet().replace(",", " , "),
    "ISO": sheet(date="%Y-%m-%dT%H:%M:%S.000Z"),
    "month names": sheet(date="%a, %d %b %Y %H:%M:%S GMT"),
    "year first": sheet(date="%Y/%m/%d %H:%M:%S"),
    "offsets": sheet(date="%Y-%m-%d %H:%M:%S").replace("14:00:10", "16:00:10 GMT+2"),
    "Parquet": dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)),
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_reads_the_same(saved, content):
    routing = read_file(saved(content)).routing(Choice(), None)
    history = routing.history
    assert (routing.model, history.layer_ids.tolist()) == ("modèle", [3, 5])
    assert history.starts_s.tolist() == [time.timestamp() for time in TIMES]
    assert history.counts.tolist() == [[[1234, 0, 0], [0, 0, 7]], [[0, 2000, 0], [0, 0, 0]]]
    assert history.gate_sums.sum(axis=0).tolist() == [[308.5, 250, 0], [0, 0, 3.5]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_one_accent_at_the_very_end_is_read_in_each_encoding(saved, encoding, plain_rows):
    text = "layer,expert,tokens,tenant\n" + "0,0,1,a\n" * plain_rows + "0,0,1,café"
    assert read_file(saved(text.encode(encoding))).labels["tenant"][-1] == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_text_that_is_cut_inside_a_character_is_refused(saved, encoding):
    text = "layer,expert,tokens,tenant\n" + "0,0,1,café\n" * 3 + "0,0,1,café"
    with pytest.raises(UserError, match="cut short or damaged"):
        read_file(saved(text.encode(encoding)[:-1]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_a_latency_in_narrow_integers_does_not_overflow(saved, dtype):
    path = saved({"layer": [0], "expert": [0], "tokens": [1], "latency_us": np.array([200], dtype)})
    [batch] = trace_batches(read_file(path), Naming("m"))
    [window] = batch.windows(Claim("0" * 64, "m", 1_800_000_000, 0, 0))
    assert window.time_ns.tolist() == [200_000]


@pytest.mark.parametrize("date", ["1/2/2027", "02/01/2027"])
def test_a_date_that_reads_both_ways_needs_one_of_them_to_be_impossible(saved, date):
    path = saved(f"timestamp,{SHORT}{date} 0:00,0,0,1\n")
    os.utime(path, (0, datetime(2027, 1, 5, tzinfo=UTC).timestamp()))
    assert read_routing(path).starts_s[0] == datetime(2027, 1, 2, tzinfo=UTC).timestamp()
    os.utime(path, (0, datetime(2027, 2, 3, tzinfo=UTC).timestamp()))
    with pytest.raises(UserError, match="whether the day or the month comes first"):
        read_routing(path)


@pytest.mark.parametrize(
    "time", ["1798898410", "1798898410000", "1798898410,000", "46389.5834491", "20270102140010"]
)
def test_a_time_may_be_a_number(saved, time):
    path = saved(f"timestamp;layer;expert;tokens\n{time};0;0;1")
    assert read_routing(path).starts_s.tolist() == [TIMES[0].timestamp()]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [("1.234 5", [1234, 5]), ("1,234 5", [1234, 5]), ("1.000 2.000.000", [1000, 2e6]), ("1.000 2.0", [1, 2])],
)
def test_a_count_is_read_the_only_way_that_fits(saved, counts, expected):
    rows = "".join(f"0;{expert};{count}\n" for expert, count in enumerate(counts.split()))
    assert read_routing(saved("layer;expert;tokens\n" + rows)).counts.tolist() == [[expected]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("layer;expert;tokens\n0;0;1.000", "token_count in line 2 is '1.000', which could be 1 or 1000"),
        ("layer;expert;tokens;latency_us\n0;0;1;1,234", "could be 1.234 or 1234"),
        ("layer;expert;tokens;gate_score\n0;0;1.234;0.5", "is not a whole number: 1.234"),
        ("timestamp," + SHORT + "13/02/2027,0,0,1\n02/13/2027,0,0,1", "differ in whether the day"),
        ("timestamp," + SHORT + "21:59.0,0,0,1", "line 2 is '21:59.0', which is not a whole date"),
        ("timestamp," + SHORT + "2027-01-02 10:00 CST,0,0,1", "in UTC or with an offset"),
        ("timestamp," + SHORT + "1.8E+12,0,0,1", "has been rounded"),
        ("timestamp," + SHORT + "2027-01-02,0,0,1\n,0,0,1", "timestamp in line 3 is ''"),
        ("timestamp," + SHORT + "1800000000,0,0,1\n,0,0,1", "timestamp in line 3 is ''"),
        ("title\n" + SHORT + "0,0,1\n\n,,\n0,1,-2", "token_count in line 6 is negative: -2"),
        (SHORT + "0,0,1.5", "token_count in line 2 is not a whole number"),
        (SHORT + "0,0,1.234", "is not a whole number"),
        (SHORT + "0,0,inf", "is not a finite number"),
        (SHORT + "0,0,NaN", "is empty, or not a finite number"),
        (SHORT + "0,,1", "expert_idx in line 2 is empty"),
        (SHORT + "0,0,1\nTotal,,1", "layer_idx in line 3 is not a number"),
        (SHORT + "0,0,1\n0,1", "line 3 has 2 values, but the header has 3. Is it cut short?"),
        ('layer,expert,tokens,note\n0,0,1,"a\n0,1,2,b\n', "line 2 has a value that does not end"),
        ('note,layer,expert,tokens\n"a,0,0,1\n"b",0,1,2', "line 2 has a value that does not end"),
        (SHORT + "0,0,1,234", "line 2 has 4 values"),
        (SHORT + "0,60000,1", "expert_idx in line 2 is 60,000"),
        (SHORT + "4000000000,0,1", "layer_idx in line 2 is above 65,535"),
        (SHORT + "0,0,0", "all zero"),
        (SHORT, "no rows"),
        (SHORT + ",,\n", "no rows"),
        ("layer_idx,expert_idx\n0,0", "no column named token_count"),
        ("token_count," + SHORT + "1,0,0,1", "two columns named token_count"),
        ("experts," + SHORT + "4,0,4,1", "is 4, but a layer has 4 experts"),
        ("model," + SHORT + "a,0,0,1\n,0,0,1", "model in line 3 is empty"),
        ("tenant," + SHORT + "\x1b[2J,0,0,1", r"in line 2, tenant must be printable"),
        ("capture_broken," + SHORT + "true,0,0,1", "marked capture_broken"),
        ({"layer": [0, 0], "expert": [0, 1], "tokens": [1, None]}, "token_count in row 2 is empty"),
        ({"layer": [0], "expert": [0], "tokens": [[1]]}, "must hold numbers"),
        ({"layer": [0], "expert": [0], "tokens": [1], "model": [b"\xff"]}, "model must be text"),
        (
            {"layer": [0], "expert": [0], "tokens": [1], "timestamp": pa.array([None], pa.timestamp("s"))},
            "row 1",
        ),
    ],
)
def test_a_bad_or_ambiguous_row_is_named(saved, content, cause):
    with pytest.raises(UserError) as error:
        read_routing(saved(content))
    assert cause in str(error.value)
    assert str(error.value).isprintable()


def test_parquet_that_is_cut_or_expands_hugely_is_refused(saved, monkeypatch):
    path = saved(dict.fromkeys(("layer", "expert", "tokens"), np.ones(100_000, np.uint8)))
    monkeypatch.setattr(checks, "ANY_EXPANSION_BYTES", 2**20)
    with pytest.raises(UserError, match="would unpack to"):
        read_routing(path)
    with pytest.raises(UserError, match="cut short"):
        read_routing(saved(path.read_bytes()[:-9]))


def test_too_many_rows_are_refused_before_they_are_parsed(saved, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    assert read_routing(saved(SHORT + "0,0,1\n" * 2)).counts.sum() == 2
    with pytest.raises(UserError, match="over 2 rows"):
        read_routing(saved(SHORT + "0,0,1\n" * 2 + "not a row\n"))


def test_a_date_of_eight_digits_is_not_taken_for_seconds(saved):
    path = saved(f"timestamp,{SHORT}20270102,0,0,1\n")
    assert read_routing(path).starts_s[0] == datetime(2027, 1, 2, tzinfo=UTC).timestamp()


def test_models_revisions_phases_and_replicas_are_kept_apart(saved):
    trace = read_file(
        saved(
            "timestamp,model,revision,phase,replica,capture_broken,layer,expert,tokens\n"
            "1800000000,a,v1,decode,r0,false,0,1,1\n"
            "1800000100,a,v2,Decode,r0,false,0,1,2\n"
            "1800000100,a,v2,prefill,r1,false,0,1,4\n"
            "1800000100,a,v2,prefill,r1,true,0,0,8\n"
            "1800000100,b,v2,decode,r0,false,0,5,16\n"
        )
    )

    def counts(**choice):
        return trace.routing(Choice(**choice), 1).history.counts[0, 0].tolist()

    for choice in ({}, {"model": "c"}):
        with pytest.raises(UserError, match="--model: a, b"):
            counts(**choice)
    assert counts(model="a") == [0, 6]
    assert counts(model="a", revision="v1") == counts(model="a", until_s=1800000050) == [0, 1]
    assert (counts(model="a", phase="decode"), counts(model="a", replica="r1")) == ([0, 2], [0, 4])
    assert counts(model="b") == [0, 0, 0, 0, 0, 16]
    notes = " ".join(trace.routing(Choice("a"), 1).notes)
    assert "revision v1" in notes
    assert "Left out 1 rows with capture_broken" in notes
