"""Raw SQL. Set TEST_CLICKHOUSE_URL to have a real ClickHouse server in place of the stand-in."""

import os
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import clickhouse_connect
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from clickhouse_server import clickhouse_server
from moescope_collector.errors import BusyError, SqlRefusedError
from moescope_collector.store import sandbox as sandbox_module
from moescope_collector.store.sandbox import MAX_QUERIES, Sandbox
from moescope_collector.store.sandbox_rules import Forbidden


@pytest.fixture(scope="module", params=["embedded", "server"])
def connect(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sandbox")
    if request.param == "embedded":
        yield partial(clickhouse_connect.get_client, interface="chdb", path=str(folder))
        return
    with clickhouse_server(folder) as stand_in:
        url = os.environ.get("TEST_CLICKHOUSE_URL") or stand_in.url
        yield partial(clickhouse_connect.get_client, dsn=url, autogenerate_session_id=False)


@pytest.fixture(scope="module")
def new_reader(connect):
    database = f"test_{uuid.uuid4().hex}"
    with closing(connect()) as owner:
        owner.command(f"CREATE DATABASE {database}")
        owner.command(f"CREATE TABLE {database}.t ENGINE = Memory AS SELECT 7 AS n, 'b' AS url")
        owner.raw_query(f"CREATE VIEW {database}.moe_plus AS SELECT n + {{k:Int8}} AS n FROM {database}.t")
        yield lambda limits: connect(database=database, settings=limits | {"readonly": 1})
        owner.command(f"DROP DATABASE {database}")


@pytest.fixture(scope="module")
def sandbox(new_reader):
    with closing(Sandbox(new_reader)) as sandbox:
        yield sandbox


@pytest.mark.parametrize(
    ("statement", "start"),
    [
        ("select n, url from t; -- done", "7\tb\n"),
        ("WITH x AS (SELECT n FROM t) SELECT x.n FROM x UNION DISTINCT SELECT 7", "7\n"),
        ("(SELECT 1) INTERSECT (SELECT 1)", "1\n"),
        ("SELECT * FROM moe_plus(k = (SELECT 2))", "9\n"),
        ("SELECT sumIf(number, number > 1), COUNT(*), quantilesExact(0.5)(number) FROM numbers(4)", "5\t4"),
        ("SELECT rank() OVER (ORDER BY n), lagInFrame(n) OVER (), n IN (1, 7) FROM t", "1\t0\t1\n"),
        ("SELECT format('{}!', n), n::String, CASE n WHEN 7 THEN -1.5e3 END FROM t", "7!\t7\t-1500\n"),
        ("SELECT * APPLY toString, arrayMap(x -> x * 2, [1]), (1, 2).2 FROM numbers(1)", "0\t[2]\t2\n"),
        ("SELECT now() > now() - INTERVAL 1 HOUR, toTypeName(n), formatReadableSize(n) FROM t", "1\tUInt8"),
        ("SELECT 'file(1) -- INTO OUTFILE; é\\\\', $q$it's$q$ AS `a``b`", "file(1) -- INTO OUTFILE; é\\\\"),
        ("SELECT 1 AS format ORDER BY format DESC", "1\n"),
        ("SELECT 1 AS a, 2 format CSV -- wins", "1,2\n"),
        ("SELECT count() FROM system.parts WHERE database = currentDatabase()", "0\n"),
        ("SELECT name FROM system.tables WHERE database = currentDatabase() ORDER BY name", "moe_plus\nt\n"),
        ("SELECT name FROM system.columns WHERE database = currentDatabase() AND table = 't'", "n\n"),
        ("DESCRIBE t", "n\tUInt8"),
        ("DESC (SELECT * FROM moe_plus(k = 1))", "n\tInt16"),
        ("EXISTS t", "1\n"),
        ("SHOW TABLES LIKE 'moe\\_%'", "moe_plus\n"),
        ("SHOW COLUMNS FROM t LIKE 'n'", "n\tUInt8"),
        ("SHOW CREATE t", "CREATE TABLE"),
        ("EXPLAIN SYNTAX SELECT 1", "SELECT 1"),
        ("EXPLAIN PIPELINE header = 0, graph = 1 SELECT n FROM t", "digraph"),
    ],
)
def test_ordinary_analysis_works(sandbox, statement, start):
    assert sandbox.run(statement, "TSV").decode().startswith(start)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("SELECT file('{secret}')", "the function file"),
        ("SELECT \"\\x66ile\" /* */ ('{secret}')", "the function file"),
        ("SELECT * APPLY(file) FROM (SELECT '{secret}')", "the function file"),
        ("SELECT arrayMap(file, ['{secret}'])", "the function file"),
        ("WITH file AS f SELECT arrayMap(f, ['{secret}'])", "the function file"),
        ("SELECT * FROM moe_plus(k = length(file('{secret}')))", "the function file"),
        ("SELECT * FROM (EXPLAIN SELECT file('{secret}'))", "the function file"),
        ("SHOW TABLES WHERE file('{secret}') != ''", "the function file"),
        ("SHOW COLUMNS FROM t LIKE 'n'' OR file(''{secret}'') != '''", "a quote inside"),
        ("DESCRIBE file('{secret}')", "the function file"),
        ("SELECT * FROM default.`{secret}`", "the database default"),
        ("SELECT 1 IN `default`.`{secret}`", "the database"),
        ("SELECT 1 IN `default.{secret}`", "the database"),
        ("SHOW COLUMNS FROM `{secret}` FROM default", "the database"),
        ("SELECT joinGet('default.`{secret}`', 'c1', 1)", "the function joinGet"),
        ("SELECT * FROM url('http://{server}/', CSV)", "the table function url"),
        ("SELECT 1 FROM t, remote('{server}', system.one)", "the table function remote"),
        ("SELECT 1 IN s3('http://{server}/a/b.csv')", "the table function s3"),
        ("SELECT hasColumnInTable('{server}', 'a', 'b', 'c')", "the function hasColumnInTable"),
        ("SELECT * FROM executable('touch {new}', CSV, 'a Int8')", "the table function executable"),
        ("SELECT * FROM format(CSV, 'a String DEFAULT file(''{secret}'')', '')", "the table function format"),
        ("SELECT * FROM values('a Int8', 1)", "the table function values"),
        ("SELECT * FROM merge('system', 'disks')", "the table function merge"),
        ("SELECT dictGet('d', 'a', 1)", "the function dictGet"),
        ("SELECT formatRow('Protobuf', 1)", "the function formatRow"),
        ("SELECT getSetting('format_schema')", "the function getSetting"),
        ("SELECT 1 INTO OUTFILE '{new}'", "INTO OUTFILE"),
        ("EXPLAIN SELECT 1 INTO OUTFILE '{new}'", "INTO OUTFILE"),
        ("SELECT 1; SELECT 1 INTO OUTFILE '{new}'", "Multi-statements are not allowed"),
        ("SELECT 1 PARALLEL WITH DROP TABLE t", "several statements"),
        ("SELECT * FROM (SELECT 1.0 SETTINGS max_execution_time = 0)", "a SETTINGS clause"),
        ("SELECT 1 FORMAT Template", "Template is not an output format"),
        ("SELECT 1 FORMAT AvroConfluent", "AvroConfluent is not an output format"),
        ("SELECT * FROM system.processes", "the table system.processes"),
        ("SELECT * FROM `system`.`disks`", "the table system"),
        ("SELECT {{x:String}}", "outside quotes"),
        ("SELECT '\\xff'", "not UTF-8"),
        ("SELECT '\ud800'", "not UTF-8"),
        (f"SELECT '{'x' * 100_000}'", "longer than"),
        ("SELEKT 1", "SYNTAX_ERROR"),
        ("WITH 1 AS a INSERT INTO FUNCTION file('{new}', CSV) SELECT a", "read-only"),
        ("INSERT INTO t FROM INFILE '{secret}'", "read-only"),
        ("EXPLAIN CREATE TABLE u ENGINE = File(CSV, '{secret}')", "read-only"),
        ("BACKUP TABLE t TO File('{new}')", "read-only"),
        ("SHOW PROCESSLIST", "read-only"),
        ("KILL QUERY WHERE 1", "read-only"),
        ("USE default", "read-only"),
        ("DROP TABLE t", "read-only"),
    ],
    ids=lambda value: ascii(value[:50]),
)
def test_nothing_else_does(sandbox, tmp_path, statement, cause):
    (secret := tmp_path / "secret.csv").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        places = {"secret": secret, "new": tmp_path / "new", "server": f"127.0.0.1:{server.getsockname()[1]}"}
        with pytest.raises(SqlRefusedError, match=cause):
            sandbox.run(statement.format(**places), "TSV")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(tmp_path.iterdir()) == [secret]


@pytest.mark.parametrize("source", ["SELECT * FROM '{}'", "SELECT * FROM `{}`", "DESCRIBE `{}`"])
def test_a_file_name_is_no_table(sandbox, tmp_path, source):
    (secret := tmp_path / "secret.csv").write_text("private")
    with pytest.raises(DatabaseError, match="UNKNOWN_TABLE"):
        sandbox.run(source.format(secret), "TSV")


@pytest.mark.parametrize("output_format", ["Protobuf", "CapnProto", "TSV SETTINGS readonly = 0"])
def test_the_format_asked_for_is_checked_too(sandbox, output_format):
    with pytest.raises(SqlRefusedError, match="not an output format"):
        sandbox.run("SELECT 1", output_format)


def test_what_a_later_clickhouse_adds_is_forbidden():
    forbidden = Forbidden.among(
        [
            ("plus", "", "Arithmetic"),
            ("add", "plus", ""),
            ("ask", "", "New"),
            ("Query", "ask", ""),
            ("script", "", "User"),
            ("lake", "", "Table"),
        ]
    )
    assert forbidden == Forbidden({"ask", "query", "script"}, {"lake"})


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("SELECT count() FROM system.numbers WHERE sipHash64(number) = 1", "TIMEOUT_EXCEEDED"),
        ("SELECT length(repeat(toString(number), 1000000)) FROM numbers(60000)", "MEMORY_LIMIT_EXCEEDED"),
        ("SELECT 1 FROM system.numbers", "max rows"),
        ("SELECT range(number % 2 + 250) FROM numbers(400000) FORMAT Null", "max bytes"),
    ],
)
def test_a_query_is_bounded_and_leaves_nothing_to_the_next(new_reader, monkeypatch, statement, cause):
    if cause == "TIMEOUT_EXCEEDED":
        monkeypatch.setitem(sandbox_module.LIMITS, "max_execution_time", 1)
    with closing(Sandbox(new_reader)) as sandbox:
        with pytest.raises(DatabaseError, match=cause):
            sandbox.run(statement, "TSV")
        assert sandbox.run("SELECT 2", "TSV") == b"2\n"


@pytest.mark.parametrize("output_format", ["Native", "TSV"])
def test_what_formatting_adds_is_bounded_too(sandbox, monkeypatch, output_format):
    monkeypatch.setattr(sandbox_module, "MAX_OUTPUT_BYTES", 10**6)
    with pytest.raises(SqlRefusedError, match="formatted result is over 1,000,000 bytes"):
        sandbox.run("SELECT repeat('x', 100) FROM numbers(100000)", output_format)
    assert len(sandbox.run("SELECT repeat('x', 99) FROM numbers(10000)", "TSV")) == 10**6


def test_only_a_few_queries_run_at_once(new_reader):
    started, go_on = threading.Barrier(MAX_QUERIES + 1), threading.Event()

    def held_reader(limits):
        started.wait(30)
        go_on.wait(30)
        return new_reader(limits)

    with closing(Sandbox(held_reader)) as sandbox, ThreadPoolExecutor(MAX_QUERIES) as pool:
        queries = [pool.submit(sandbox.run, "SELECT 1", "TSV") for _ in range(MAX_QUERIES)]
        started.wait(30)
        with pytest.raises(BusyError):
            sandbox.run("SELECT 1", "TSV")
        go_on.set()
        assert {query.result() for query in queries} == {sandbox.run("SELECT 1", "TSV")} == {b"1\n"}


def test_no_column_of_ours_has_a_forbidden_name(collector):
    columns = collector.rows("SELECT DISTINCT name FROM system.columns WHERE database = currentDatabase()")
    assert len(columns) > 30
    assert collector.rows("SELECT " + ", ".join(f"1 AS `{column['name']}`" for column in columns))
