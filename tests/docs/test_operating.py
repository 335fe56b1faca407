from chdb.session import Session

from manual import example, shell
from moescope_collector.settings import load_settings
from support import Collector, make_window

COUNTS = [[1, 2], [3, 4]]


def fill(data):
    with Collector(data) as collector:
        collector.send(make_window("m", COUNTS))
        return collector.token


def assert_whole(collector):
    collector.http.get("/api/routing")  # which waits for the rollups
    total = "SELECT sum(token_count) AS picks FROM moe_expert_history(span_s = 3600)"
    assert (collector.counts("m", 2, 2).tolist(), collector.rows(total)) == (COUNTS, [{"picks": 10}])


def test_the_config_file_is_valid(tmp_path):
    (file := tmp_path / "moescope.toml").write_text(example("operating", "toml"))
    assert load_settings(file).raw_days == 14


def test_a_data_folder_is_restored_from_its_backup(tmp_path):
    token = fill(tmp_path / "data")
    shell(example("operating", "sh", "tar -czf"), tmp_path / "data", tmp_path)
    shell("rm -r data\n" + example("operating", "sh", "tar -xzf"), tmp_path / "data", tmp_path)
    assert (tmp_path / "moescope-backup.tar.gz").stat().st_mode & 0o077 == 0
    with Collector(tmp_path / "restored") as collector:
        assert collector.token == token
        assert_whole(collector)


def test_a_database_is_restored_by_clickhouse(tmp_path):
    config = tmp_path / "config.xml"
    config.write_text(f"<clickhouse><backups><allowed_path>{tmp_path}</allowed_path></backups></clickhouse>")
    fill(tmp_path / "old")
    (tmp_path / "new").mkdir()
    for folder, statement in zip(("old", "new"), example("operating", "sql").splitlines(), strict=True):
        with Session(f"{tmp_path / folder / 'clickhouse'}?config-file={config}") as server:
            server.query(statement)
    with Collector(tmp_path / "new") as collector:
        assert_whole(collector)
