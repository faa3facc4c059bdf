"""`jetsc stream` as a client of a real broker, which each test starts on loopback."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import jetsc
from jetsc.cli import service
from tests.command_line import assert_one_line_error
from tests.live import (
    TIMEOUT,
    as_json,
    assert_decisions,
    batch_rows,
    make_log,
    running,
    stream,
    trained_on,
    wait_until,
)

mqtt = pytest.importorskip("paho.mqtt.client")
MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="mosquitto is not installed")

READINGS, ROWS = "plant/readings", "plant/decisions"
SAMPLE, END = '{"id": "a", "value": [0, 0]}', '{"id": "a", "end": true}'


class Plant:
    """A broker that keeps its sessions on disk, and a client that sends readings and gets rows."""

    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.folder, self.state, self.rows = folder, folder / "state", []
        self._stack = contextlib.ExitStack()

    def options(self, topic=READINGS, user=""):
        url = f"mqtt://{user}127.0.0.1:{self.port}"
        return "--state", self.state, "--mqtt", url, "--subscribe", topic, "--publish", ROWS

    def start(self, *settings):
        usual = f"listener {self.port} 127.0.0.1", f"user {getpass.getuser()}", "log_dest none"
        kept = "persistence true", f"persistence_location {self.folder}/", "allow_anonymous true"
        (config := self.folder / "mosquitto.conf").write_text("\n".join([*usual, *kept, *settings]))
        broker = self._stack.enter_context(running(MOSQUITTO, "-c", config))
        self._stack.callback(lambda: (broker.terminate(), broker.wait(TIMEOUT)))
        wait_until(self._is_listening)
        self._client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "plant", clean_session=False)
        self._client.on_message = lambda _, __, row: self.rows.append(json.loads(row.payload))
        self._client.connect("127.0.0.1", self.port)
        self._client.subscribe(ROWS, qos=1)
        self._client.loop_start()
        self._stack.callback(lambda: (self._client.disconnect(), self._client.loop_stop()))
        self.send("", topic="plant")  # Its answer comes after the subscription's.

    def stop(self):
        self._stack.close()

    def send(self, *lines, topic=READINGS, qos=1, retain=False):
        for sent in [self._client.publish(topic, line, qos, retain) for line in lines]:
            sent.wait_for_publish(TIMEOUT)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture
def plant(tmp_path):
    plant = Plant(tmp_path)
    with contextlib.closing(plant._stack):
        plant.start()
        yield plant


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr("jetsc.live.mqtt._PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(service, "_RETRY_SECONDS", 0.05)


@pytest.fixture
def clf(fitted):
    return fitted("sinn", ragged=True).with_rule(jetsc.FixedTime(19))


def serve(clf, options, meanwhile=lambda logged: None):
    """Run the command, call `meanwhile` in another thread once it is ready, and then stop it.

    `meanwhile` receives the growing list of lines that the command has logged.
    """
    logged = []

    def drive():
        wait_until(lambda: logged)
        try:
            meanwhile(logged)
        finally:
            if "stopped" not in logged:
                signal.raise_signal(signal.SIGINT)

    with mock.patch("jetsc.cli.service.note", logged.append), ThreadPoolExecutor(1) as pool:
        driven = pool.submit(drive)
        ran = stream(clf, *options, stdin="")
        logged.append("stopped")
        driven.result()
    return ran._replace(err=ran.err + "\n".join(logged))


def until_rows(plant, count, *lines):
    return lambda _: (plant.send(*lines), wait_until(lambda: len(plant.rows) >= count))


def until_logged(text):
    return lambda logged: wait_until(lambda: any(text in line for line in logged))


def stopped(logged):
    wait_until(lambda: "stopped" in logged)


def times(plant):
    return [row["time"] for row in plant.rows]


def test_a_kill_loses_no_reading_and_no_decision(plant, clf, ragged_toy, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path.parent / "cache"))
    log, options = make_log(ragged_toy[1].x[:6], "rows", "number")
    clf = trained_on(clf.with_rule(jetsc.Threshold(0.95)), log, tmp_path / "model", **options)
    lines, expected = as_json(log), batch_rows(clf, log)
    third = len(lines) // 3
    command = sys.executable, "-m", "jetsc", "stream", tmp_path / "model", *plant.options()
    with running(*command, stderr=subprocess.PIPE) as child:
        assert any("Ready" in line for line in child.stderr)
        saved = plant.state.read_bytes()
        plant.send(*lines[:third])
        wait_until(lambda: plant.state.read_bytes() != saved)
        plant.send(*lines[third:-third], "{")
        assert any("not a JSON object" in line for line in child.stderr)  # It has read them.
    plant.send(*lines[-third:], SAMPLE, END)
    serve(clf, plant.options(), lambda _: wait_until(lambda: "a" in [r["id"] for r in plant.rows]))
    assert_decisions(plant.rows[:-1], expected)


def test_failed_starts_leave_the_queue_as_it_is(plant, clf):
    serve(clf, plant.options(), until_rows(plant, 1, SAMPLE, SAMPLE.replace('"a"', '"b"'), END))
    plant.send(END.replace('"a"', '"b"'), *[SAMPLE, SAMPLE, END] * 200)
    other_rule = stream(clf, *plant.options(), "--threshold", 0.5, stdin="")
    assert_one_line_error(other_rule, "another model or rule")
    for wrong in (("--id", "unit"), ("--values", "f,h")):  # Under the second, the ends still read.
        serve(clf, plant.options() + wrong, until_logged("warning: line 600: skipped"))
    serve(clf, plant.options(), until_rows(plant, 202))
    assert times(plant) == [1, 1, *[2] * 200]


def fail_to_start(clf, *options):
    with mock.patch("os.fsync", side_effect=OSError(28, "No space")):
        assert_one_line_error(stream(clf, *options, stdin=""), "No space")


def test_a_failed_first_start_leaves_no_state_and_no_session(plant, clf):
    plant.stop()
    assert_one_line_error(stream(clf, *plant.options(), stdin=""), "cannot reach")
    assert not plant.state.exists()
    plant.start()
    fail_to_start(clf, *plant.options("plant/other"), "--client-id", "edge")
    plant.send(SAMPLE, topic="plant/other")
    serve(clf, (*plant.options(), "--client-id", "edge"), until_rows(plant, 1, SAMPLE, END))
    assert times(plant) == [1]


def test_only_a_start_that_succeeds_changes_the_session(plant, clf):
    serve(clf, plant.options())
    fail_to_start(clf, *plant.options("plant/other"))
    plant.stop()
    assert stream(clf, *plant.options(), "--client-id", "typo", stdin="").status == 2
    plant.start()
    plant.send(SAMPLE, topic="plant/other")
    plant.send(SAMPLE, SAMPLE, END)

    def send_both(logged):
        plant.send(SAMPLE)
        plant.send(SAMPLE, END, topic="plant/new")
        wait_until(lambda: len(plant.rows) == 2)

    assert f"no longer takes {READINGS}" in serve(clf, plant.options("plant/new"), send_both).err
    assert times(plant) == [2, 1]


def test_pauses_bring_acknowledgements_but_few_saves(plant, clf):
    def trickle(logged):
        for _ in range(15):
            plant.send(SAMPLE)
            time.sleep(0.03)
        wait_until(lambda: acknowledged.call_count == 15)

    began, save = time.monotonic(), jetsc.Streams.save
    with (
        mock.patch.object(mqtt.Client, "ack") as acknowledged,
        mock.patch.object(jetsc.Streams, "save", autospec=True, side_effect=save) as saved,
    ):
        serve(clf, (*plant.options(), "--save-every", 10 * TIMEOUT), trickle)
    assert saved.call_count <= 2 + time.monotonic() - began  # the start, the stop, one a second


def test_readings_that_are_not_saved_come_again_and_saved_ones_count_once(plant, clf):
    with mock.patch.object(mqtt.Client, "ack"):  # as though each was lost on its way
        serve(clf, plant.options(), until_rows(plant, 1, SAMPLE, END, SAMPLE, SAMPLE))

    def fill_the_disk(logged):
        with mock.patch("os.fsync", side_effect=OSError(28, "No space")):
            plant.send(SAMPLE)
            stopped(logged)

    full = serve(clf, plant.options(), fill_the_disk)
    assert (full.status, "No space" in full.err) == (2, True)
    serve(clf, plant.options(), until_rows(plant, 2, END))
    assert times(plant) == [1, 3]


def test_a_retained_reading_comes_once_and_topics_name_streams(plant, clf):
    sample, end, options = '{"value": [0, 0]}', '{"end": true}', plant.options("plant/#")
    plant.send(sample, topic="plant/7", retain=True)
    serve(clf, options, until_rows(plant, 1, SAMPLE, END))

    def finish(logged):
        plant.send(sample, end, topic="plant/7", qos=0)
        wait_until(lambda: len(plant.rows) == 2)

    assert serve(clf, options, finish).err.count("warning: readings come at QoS 0") == 1
    assert [(row["id"], row["time"]) for row in plant.rows] == [("a", 1), ("plant/7", 2)]


@pytest.mark.parametrize("forgets", [False, True])
def test_it_outlasts_a_restart_of_the_broker(forgets, plant, clf):
    def restart(logged):
        until_rows(plant, 1, SAMPLE, SAMPLE.replace('"a"', '"b"'), END.replace('"a"', '"b"'))(
            logged
        )
        plant.stop()
        if forgets:
            (plant.folder / "mosquitto.db").unlink()
        plant.start()
        wait_until(lambda: not forgets or logged.count("Ready: subscribed.") == 2)
        until_rows(plant, 2, SAMPLE, END)(logged)
        wait_until(lambda: plant.rows[-1]["id"] == "a")

    ran = serve(clf, plant.options(), restart)
    assert (times(plant)[-1], "lost the session" in ran.err) == (2, forgets)


def test_a_row_that_the_broker_refuses_waits_in_the_state(plant, clf, monkeypatch):
    (passwords := plant.folder / "passwords").write_text("edge:s3cret\n")
    subprocess.run(["mosquitto_passwd", "-U", passwords], check=True)
    (rights := plant.folder / "rights").write_text("topic plant/#\nuser edge\ntopic read plant/#\n")
    plant.stop()
    plant.start(f"password_file {passwords}", f"acl_file {rights}")
    monkeypatch.setenv("JETSC_MQTT_PASSWORD", "s3cret!")
    wrong = stream(clf, *plant.options(user="edge@"), stdin="")
    assert_one_line_error(wrong, "refused the connection")
    monkeypatch.setenv("JETSC_MQTT_PASSWORD", "s3cret")
    ran = serve(clf, plant.options(user="edge@"), lambda s: (plant.send(SAMPLE, END), stopped(s)))
    assert (ran.status, "refused --publish" in ran.err, plant.rows) == (2, True, [])
    assert "s3cret" not in wrong.err + ran.err + plant.state.read_text(errors="replace")
    serve(clf, plant.options(), until_rows(plant, 1))
    assert times(plant) == [1]


def test_advice_to_give_a_new_state_names_the_session(plant, clf):
    plant.stop()
    stream(clf, "--state", plant.state, stdin=SAMPLE)
    live = clf.streams().restore(plant.state)
    live.notes["jetsc stream"]["session"] |= {"client_id": "edge", "topics": [READINGS]}
    live.save(plant.state)
    ran = stream(clf, *plant.options(), "--every", "1s", stdin="")
    assert_one_line_error(ran, "a new --state, with --client-id edge")


def test_mistakes_are_one_line_and_show_no_password(plant, clf):
    plant.stop()
    for options, cause in [
        (plant.options(), "cannot reach the broker"),
        *(
            (plant.options(user=f"localhost:{password}@"), "put it in JETSC_MQTT_PASSWORD")
            for password in ("s3cret", *(f"{plant.port}{mark}s3cret" for mark in "#/?@"))
        ),
        ((*plant.options(), "--mqtt", "edge:s3cret@127.0.0.1"), "must be mqtt://"),
        (plant.options("mqtt://edge:s3cret#@127.0.0.1"), "--subscribe"),
        ((*plant.options(), "--publish", "plant/+"), "--publish needs one topic"),
        *(
            ((*plant.options(), "--subscribe", topic), "overlap")
            for topic in ("#", "plant/#", "+/readings", "plant/readings/#")
        ),
        *(
            ((*plant.options(), "--subscribe", topic), "cannot reach the broker")
            for topic in ("+", "plant/other", "plant/readings/+", READINGS)
        ),
        *(
            ((*plant.options(), flag, f"{scheme}edge:s3cret @s3cret@127.0.0.1"), ":***@127.0.0.1")
            for flag, scheme in (("--broker", "mqtt://"), ("--broker", ""), ("--idle", "mqtt://"))
        ),
        (plant.options()[2:], "--state"),
        (plant.options()[4:], "give --mqtt"),
    ]:
        ran = stream(clf, *options, stdin="")
        assert_one_line_error(ran, cause)
        assert "s3cret" not in ran.err
