"""The sender inside whole programs: exit, fork, and an application with OpenTelemetry of its own."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

PRELUDE = """
import os, signal, sys, time, torch
from moescope_hooks import Recorder

def new_recorder(window_s):
    return Recorder(model=sys.argv[1], layers=1, experts=2, window_s=window_s)

def pick(expert):
    recorder.record(0, torch.tensor([[expert]]))
"""


@pytest.fixture(params=["http", "grpc"])
def run(request, collector, name):
    """Runs a program that must say nothing, with windows and metrics both aimed at the collector."""

    def run_program(text):
        url = collector.url if request.param == "http" else collector.grpc_url
        result = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + dedent(text), name],
            env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_METRIC_EXPORT_INTERVAL": "20"},
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return collector.counts(name, 1, 2).tolist()

    return run_program


def test_a_program_that_exits_at_once_delivers_its_counts(run):
    program = """
        recorder = new_recorder(window_s=1000)
        assert ("grpc" in sys.modules) == os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"].startswith("grpc")
        pick(1)
    """
    assert run(program) == [[0, 1]]


def test_children_forked_while_windows_are_in_flight_count_their_own(run):
    program = """
        recorder = new_recorder(window_s=0.001)
        for turn in range(10):
            pick(0)
            time.sleep(turn * 0.003)
            if not (child := os.fork()):
                signal.alarm(60)
                pick(1)
                recorder.close()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    assert run(program) == [[10, 10]]


@pytest.mark.parametrize("run", ["grpc"], indirect=True)
def test_a_grpc_call_that_hangs_harms_neither_side_of_a_fork(run):
    program = """
        import logging, socket
        logging.disable(logging.WARNING)  # about the metrics
        silent = socket.create_server(("127.0.0.1", 0))
        os.environ["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"] = f"grpc://127.0.0.1:{silent.getsockname()[1]}"
        recorder = new_recorder(window_s=0.01)
        for turn in range(3):
            pick(0)
            connection, _ = silent.accept()
            if not (child := os.fork()):
                signal.alarm(60)
                os.environ["OTEL_METRICS_EXPORTER"] = "none"
                pick(1)
                recorder.close()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    assert run(program) == [[3, 3]]


def test_the_application_keeps_its_own_providers_and_sees_nothing_of_ours(run):
    program = """
        from opentelemetry import logs, metrics
        from opentelemetry.sdk.logs import LoggerProvider
        from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader

        with new_recorder(window_s=0.01) as recorder:
            pick(0)
        reader, events = InMemoryMetricReader(), InMemoryLogRecordExporter()
        meters, loggers = MeterProvider([reader]), LoggerProvider()
        loggers.add_log_record_processor(SimpleLogRecordProcessor(events))
        metrics.set_meter_provider(meters)  # these work only once in a process
        logs.set_logger_provider(loggers)
        with new_recorder(window_s=0.01) as recorder:
            pick(1)

        assert (metrics.get_meter_provider(), logs.get_logger_provider()) == (meters, loggers)
        metrics.get_meter("app").create_counter("requests").add(1)
        (resource,) = reader.get_metrics_data().resource_metrics
        assert not any(scope.scope.name == "moescope" for scope in resource.scope_metrics)
        assert any(scope.scope.name == "app" for scope in resource.scope_metrics)
        assert not events.get_finished_logs()
    """
    assert run(program) == [[1, 1]]
