"""The config file, the variables and the options."""

import re
import subprocess

import httpx
import pytest

from moescope_collector.config import KEYS
from moescope_collector.errors import UserError
from moescope_collector.settings import Settings, load_settings
from support import MOESCOPE, moescope, only_message


@pytest.fixture
def file(tmp_path):
    return tmp_path / "moescope.toml"


def test_options_beat_variables_which_beat_the_file(file, monkeypatch):
    file.write_text('host = "::1"\nport = 1\ngrpc_port = 1\nraw_days = 3')
    monkeypatch.setenv("MOESCOPE_PORT", "2")
    monkeypatch.setenv("MOESCOPE_GRPC_PORT", "2")
    monkeypatch.setenv("MOESCOPE_RAW_DAYS", "")
    settings = load_settings(file, host=None, port=0)
    assert (settings.host, settings.port, settings.grpc_port, settings.raw_days) == ("::1", 0, 2, 3)


def test_the_variables_of_engines_and_service_links_change_nothing(file, monkeypatch):
    file.write_text("port = 1")
    expected = load_settings(file)
    for name in ("PORT", "GRPC_PORT", "PORT_4318_TCP", "CLICKHOUSE_PORT"):
        monkeypatch.setenv(f"MOESCOPE_{name}", "tcp://127.0.0.1:4318")
    for name in ("MODEL", "REVISION", "WINDOW_S", "SERVICE_HOST", "NAME"):
        monkeypatch.setenv(f"MOESCOPE_{name}", "x")
    assert load_settings(file) == expected


def test_a_file_from_windows_works_and_its_data_folder_is_beside_it(file):
    file.write_bytes(b'\xef\xbb\xbfport = 1\r\ndata = "here"\r\ntoken = "Sec"\r\n')
    settings = load_settings(file)
    assert (settings.port, settings.data) == (1, file.parent / "here")
    assert "Sec'" not in repr(settings)


def test_every_setting_has_a_variable_and_a_place_in_the_file():
    assert sorted(KEYS) == sorted(Settings.model_fields)


def test_a_table_may_be_given_as_json(monkeypatch):
    monkeypatch.setenv("MOESCOPE_ALERTS", '{"thresholds": {"hot_ratio": 7}}')
    assert load_settings().alerts.thresholds == {"hot_ratio": 7}
    monkeypatch.setenv("MOESCOPE_ALERTS", "Sec")
    with pytest.raises(UserError, match="MOESCOPE_ALERTS is not valid JSON: Expecting value"):
        load_settings()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'tokn = "Sec"', "'tokn' is not a setting. Did you mean token?"),
        (b"grpc-port = 1", "Did you mean grpc_port?"),
        (b'[server]\ntoken = "Sec"', "'server' is not a setting. These are: host, port"),
        (b'_env_file = "Sec"', "is not a setting"),
        (b'port = "Sec"', "port: Input should be a valid integer"),
        (b"port = 70000", "port: Input should be less than or equal to 65535"),
        (b"raw_days = true", "raw_days: it must be a whole number"),
        (b"rollup_days = 0", "rollup_days: Input should be greater than or equal to 1"),
        (b'host = ""', "host: String should have at least 1 character"),
        (b"data = 1", "data: Input is not a valid path"),
        (b'token = ["Sec"]', "token: Input should be a valid string"),
        (b'ingest_token = "Sec\\nret"', "ingest_token: a token must be one line"),
        (b'clickhouse_url = "me:Sec@127.0.0.1"', "clickhouse_url: the address must look like"),
        (b"port = 1\ntoken = Sec", "not valid TOML: Invalid value (at line 2, column 9)"),
        ('token = "Sec"'.encode("utf-16"), "not UTF-8"),
        (None, "No such file"),
    ],
)
def test_a_mistake_in_the_file_is_named_without_its_value(file, content, cause):
    if content:
        file.write_bytes(content)
    with pytest.raises(UserError, match=re.escape(cause)) as error:
        load_settings(file, port=0)
    assert str(file) in str(error.value)
    assert not re.search("Sec|\n", str(error.value))


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["--port", "70000"], {}, "--port: Input should be less"),
        (
            ["--port", "0"],
            {"MOESCOPE_RAW_DAYS": "week"},
            "MOESCOPE_RAW_DAYS: Input should be a valid integer",
        ),
        (["--port", "0", "--config", "absent.toml"], {}, "Cannot read the config file"),
        (["--port", "0"], {"MOESCOPE_TOKEN": "same", "MOESCOPE_INGEST_TOKEN": "same"}, "is the ingest token"),
    ],
)
def test_serve_says_where_the_mistake_is(tmp_path, arguments, settings, cause):
    assert cause in only_message(moescope(tmp_path, "serve", *arguments, **settings))


def test_the_file_sets_up_the_collector_and_the_other_commands(file):
    file.write_text('port = 0\ndata = "data"\ntoken = "mine"\ningest_token = "theirs"')
    with subprocess.Popen([*MOESCOPE, "serve", "--config", file], stdout=subprocess.PIPE, text=True) as serve:
        try:
            url = re.search(r"http://\S+", serve.stdout.readline())[0]
            result = moescope("", "sql", "SELECT 1", "--format", "TSV", MOESCOPE_CONFIG=str(file))
            assert result.stdout == "1\n"
            result = moescope("", "sql", "SELECT 1", "--format", "TSV", "--config", file)
            assert result.stdout == "1\n"
            for token, status in (("theirs", 200), ("other", 401)):
                headers = {"host": "proxy", "content-type": "application/x-protobuf"}
                headers["authorization"] = f"Bearer {token}"
                assert httpx.post(f"{url}/v1/logs", headers=headers, trust_env=False).status_code == status
        finally:
            serve.terminate()
    assert not list((file.parent / "data").glob("*token"))
