"""Sets by name: the catalogue, the data folder, and downloads from a server on loopback."""

import contextlib
import io
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
from numpy.testing import assert_array_equal

from jetsc import load_ucr
from jetsc.datasets import download, hosts
from jetsc.datasets.archive import (
    ARCHIVE,
    DEMO_SETS,
    PAPER_SETS,
    OfflineError,
    default_data_dir,
    is_local,
    resolve_name,
    select_datasets,
)
from jetsc.datasets.catalogue import OLD_NAMES

NAME = "SmoothSubspace"
SPLIT_PAGES = [f"/{ARCHIVE[NAME].record}/{NAME}_{split}.ts" for split in ("TRAIN", "TEST")]
DROP = "close the connection with no reply"


def ts_file(cases=150, length=15, value=0.5):
    rows = [",".join([str(value)] * length) + f":{case % 3}" for case in range(cases)]
    return "\n".join(["@classLabel true 0 1 2", "@data", *rows]).encode()


def zipped(**shape):
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        archive.writestr(f"{NAME}.txt", "A description.")
        for split in ("TRAIN", "TEST"):
            archive.writestr(f"{NAME}_eq_{split}.ts", ts_file(value=9))
            archive.writestr(f"{NAME}_{split}.ts", ts_file(**shape))
    return contents.getvalue()


def write_set(folder, name, value=0.5):
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("TRAIN", "TEST"):
        (folder / f"{name}_{split}.tsv").write_text(f"1\t{value}\t1.5\n2\t2.5\tNaN\n")


@pytest.fixture(autouse=True)
def no_real_hosts(monkeypatch, tmp_path_factory):
    """Every download goes to a port that this test holds and that refuses connections."""
    hosts._named_host.cache_clear()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/{{name}}.zip"
        monkeypatch.setattr(download, "ZIP_ADDRESS", url)
        monkeypatch.setattr(download, "SPLIT_ADDRESS", url + ".{split}")
        monkeypatch.delenv("JETSC_MIRRORS", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield url


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """A fake clock for downloads, which advances only when they sleep, and without waiting."""
    fake = SimpleNamespace(now=0.0)
    fake.monotonic = fake.time = lambda: fake.now
    fake.sleep = lambda seconds: setattr(fake, "now", fake.now + seconds)
    monkeypatch.setattr(hosts, "time", fake)
    return fake


@contextlib.contextmanager
def serving(clock):
    """`pages` maps paths to bodies; `asked` and `times` record requests.

    Each of `faults` is used up by one request: DROP, None for no fault, or (status, Retry-After).
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.asked.append(self.path)
            httpd.times.append(clock.now)
            fault = httpd.faults.pop(0) if httpd.faults else None
            if fault == DROP:
                return
            body = b"" if fault else httpd.pages.get(self.path, b"")
            status, wait = fault or (200 if body else 404, None)
            self.send_response(status)
            if wait:
                self.send_header("Retry-After", wait)
            self.send_header("Content-Length", str(len(body) + 99 * body.endswith(b"cut")))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.pages, httpd.faults, httpd.asked, httpd.times = {}, [], [], []
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield httpd
        finally:
            httpd.shutdown()


@pytest.fixture
def server(monkeypatch, clock):
    """The first host, which has zips."""
    with serving(clock) as httpd:
        monkeypatch.setattr(download, "ZIP_ADDRESS", httpd.url + "/{name}.zip")
        yield httpd


@pytest.fixture
def second(monkeypatch, clock):
    """The second host, which has the set as two files."""
    with serving(clock) as httpd:
        monkeypatch.setattr(download, "SPLIT_ADDRESS", httpd.url + "/{record}/{name}_{split}.ts")
        httpd.pages = dict.fromkeys(SPLIT_PAGES, ts_file(value=7))
        yield httpd


@pytest.fixture
def mirror(server, monkeypatch):
    """The only host, which has the set."""
    server.pages[f"/{NAME}.zip"] = zipped()
    monkeypatch.setenv("JETSC_MIRRORS", server.url + "/{name}.zip")
    return server


def test_groups(tmp_path):
    assert len(select_datasets("all", tmp_path)) == len({e.record for e in ARCHIVE.values()}) == 128
    assert len(select_datasets("paper", tmp_path)) == 12
    assert {*PAPER_SETS, *OLD_NAMES.values()} <= ARCHIVE.keys()
    assert select_datasets("FISH, demo,Fish", tmp_path) == ["Fish", *DEMO_SETS]
    for spec in ("local", " , "):
        with pytest.raises(ValueError, match="no data sets"):
            select_datasets(spec, tmp_path)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("FISH", "Fish"),
        ("Gun_Point", "GunPoint"),
        ("gunpoint", "GunPoint"),
        ("Cricket_X", "CricketX"),
        ("synthetic_control", "SyntheticControl"),
        ("NonInvasiveFatalECG_Thorax1", "NonInvasiveFetalECGThorax1"),
        ("50Words", "FiftyWords"),
    ],
)
def test_old_names_give_the_right_set(tmp_path, typed, name):
    assert resolve_name(typed, tmp_path) == name


def test_an_unknown_name_gives_the_nearest(tmp_path):
    with pytest.raises(ValueError, match=r"'GunPiont'.*did you mean GunPoint\?"):
        load_ucr("GunPiont", tmp_path)


def test_the_originals_win_over_the_adjusted_folder(tmp_path):
    adjusted = tmp_path / "Missing_value_and_variable_length_datasets_adjusted"
    write_set(adjusted / "PLAID", "PLAID", value=9.5)
    assert not is_local("PLAID", tmp_path)
    write_set(tmp_path / "UCRArchive_2018" / "PLAID", "PLAID")
    assert_array_equal(load_ucr("PLAID", tmp_path)[0].x, [[0.5, 1.5], [2.5, np.nan]])


def test_local_sets_are_found_in_folders_loose_files_and_zips(tmp_path, monkeypatch):
    write_set(tmp_path / "Pumps", "Pumps")
    write_set(tmp_path, "Gun_Point")
    write_set(tmp_path / ".download-1" / "Beef", "Beef")
    (tmp_path / "Half_TRAIN.tsv").write_text("1\t0.5")
    (tmp_path / f"{NAME}.zip").write_bytes(zipped())
    monkeypatch.setenv("JETSC_DATA", str(tmp_path))
    assert default_data_dir() == tmp_path
    assert select_datasets("local") == ["GunPoint", "Pumps", NAME]
    assert [load_ucr(name)[1].name for name in ("pumps", "Gun_Point")] == ["Pumps", "GunPoint"]
    assert (load_ucr(NAME)[1].x == 0.5).all()


def test_a_test_files_channels_follow_the_training_files(tmp_path):
    (tmp_path / "Own_train.csv").write_text("id,t,u,v,label\na,0,1,2,x\na,1,3,4,x")
    (tmp_path / "Own_test.csv").write_text("id,t,v,u,label\na,0,2,1,x\na,1,4,3,x")
    train, test = load_ucr("Own", tmp_path)
    assert train.x.tolist() == test.x.tolist() == [[[1, 3], [2, 4]]]


@pytest.mark.parametrize("name", DEMO_SETS)
def test_demo_sets_are_marked_repeatable_and_learnable(tmp_path, name):
    train, test = load_ucr(name, tmp_path)
    assert train.synthetic
    assert test.synthetic
    assert is_local(name, tmp_path)
    assert_array_equal(load_ucr(name, tmp_path)[1].x, test.x)
    distances = np.linalg.norm(test.x[:, None] - train.x, axis=-1)
    assert distances.min() > 0
    assert (train.y[distances.argmin(axis=1)] == test.y).mean() > 0.8


def test_a_download_is_cached_and_quiet(tmp_path, server, monkeypatch):
    logged = []
    monkeypatch.setattr(pooch.get_logger(), "callHandlers", logged.append)
    server.pages[f"/{NAME}.zip"] = zipped()
    for _ in range(2):
        train, test = load_ucr(NAME, tmp_path / "new")
        assert_array_equal([train.x, test.x], np.full((2, 150, 15), 0.5))
    assert server.asked == [f"/{NAME}.zip"]
    assert [path.name for path in (tmp_path / "new").iterdir()] == [NAME]
    assert not logged


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"", "HTTP status 404"),
        (b"<html>Down for maintenance</html>", "not a readable zip"),
        (zipped()[:2000] + b"cut", "transfer failed"),
        (zipped(cases=149), r"is \(149, 149, 3, 15\), expected \(150, 150, 3, 15\)"),
        (zipped(length=14), r"is \(150, 150, 3, 14\)"),
        (zipped(value="x"), "line 3"),
    ],
    ids=["absent", "html", "cut short", "too few", "too short", "garbled"],
)
def test_a_bad_reply_caches_nothing_and_the_second_host_serves(
    tmp_path, server, second, reply, cause
):
    server.pages[f"/{NAME}.zip"] = reply
    test_file = second.pages.pop(SPLIT_PAGES[1])
    with pytest.raises(OSError, match=f"{cause}.*--data-dir") as failure:
        load_ucr(NAME, tmp_path)
    assert not isinstance(failure.value, OfflineError)
    assert not list(tmp_path.iterdir())
    second.pages[SPLIT_PAGES[1]] = test_file
    assert (load_ucr(NAME, tmp_path)[1].x == 7).all()


def test_with_no_host_the_error_comes_soon_and_says_how_to_use_local_files(tmp_path, clock):
    for _ in range(3):
        started = clock.now
        with pytest.raises(OfflineError, match=f"no answer.*{NAME}_TRAIN.*--data-dir"):
            load_ucr(NAME, tmp_path)
        assert clock.now - started <= 3
    assert not list(tmp_path.iterdir())


def test_dropped_connections_are_tried_again(tmp_path, mirror):
    mirror.faults = [DROP, DROP]
    assert len(load_ucr(NAME, tmp_path)[0].x) == 150
    assert mirror.times == [0, 0.5, 1.5]


def test_a_host_that_has_answered_gets_more_tries_at_growing_intervals(tmp_path, mirror):
    mirror.faults = [(503, None), *[DROP] * 9]
    with pytest.raises(OSError, match="cannot download") as failure:
        load_ucr(NAME, tmp_path)
    assert not isinstance(failure.value, OfflineError)
    assert np.diff(mirror.times).tolist() == [0.5, 1, 2, 4, 8]


@pytest.mark.parametrize(("header", "wait"), [("40", 40), ("date", 40), ("soon", 0.5)])
def test_retry_after_is_honoured(tmp_path, mirror, caplog, header, wait):
    mirror.faults = [(429, header.replace("date", formatdate(time.time() + 40, usegmt=True)))]
    load_ucr(NAME, tmp_path)
    assert mirror.times == [0, pytest.approx(wait, rel=0.2)]
    assert ("Waiting" in caplog.text) == (wait == 40)


def test_a_host_that_asks_for_a_long_wait_is_left_alone_until_then(tmp_path, mirror, clock):
    mirror.faults = [(429, "3600")]
    for _ in range(2):
        with pytest.raises(OSError, match="asks for a wait of 3600 s"):
            load_ucr(NAME, tmp_path)
    clock.now += 3600
    load_ucr(NAME, tmp_path)
    assert mirror.times == [0, 3600]


def test_a_reply_that_stalls_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "READ_TIMEOUT_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://127.0.0.1:{mute.getsockname()[1]}/{{name}}.zip"
        monkeypatch.setenv("JETSC_MIRRORS", url)
        with pytest.raises(OfflineError, match="no answer"):
            load_ucr(NAME, tmp_path)
    assert hosts.host_of(url).failures == 3


def test_requests_are_paced_and_a_failing_host_goes_last(tmp_path, server, second):
    server.faults = [DROP] * 9
    for folder in "ab":
        load_ucr(NAME, tmp_path / folder)
    assert len(server.asked) == 1
    assert second.times == [0, 1, 2, 3]


def test_another_process_keeps_the_same_pace(tmp_path, server):
    server.pages[f"/{NAME}.zip"] = zipped()
    for folder in "abc":
        hosts._named_host.cache_clear()  # All that a process remembers of a host.
        load_ucr(NAME, tmp_path / folder)
    assert server.times == [0, 1, 2]


def test_a_file_that_came_whole_is_not_fetched_again(tmp_path, server, second):
    second.faults = [None, (502, None)]
    load_ucr(NAME, tmp_path)
    assert second.asked == [SPLIT_PAGES[0], SPLIT_PAGES[1], SPLIT_PAGES[1]]
    assert len(server.asked) == 1


def test_a_zips_other_spelling_and_earlier_sizes_are_accepted(tmp_path, server, monkeypatch):
    entry = ARCHIVE[NAME]._replace(other_zip="Smooth", earlier_sizes=(149, 149))
    monkeypatch.setitem(ARCHIVE, NAME, entry)
    server.pages["/Smooth.zip"] = zipped(cases=149)
    assert len(load_ucr(NAME, tmp_path)[0].x) == 149


def test_a_mirrors_password_is_not_shown(tmp_path, no_real_hosts, monkeypatch):
    monkeypatch.setenv("JETSC_MIRRORS", no_real_hosts.replace("//", "//me:secret@"))
    with pytest.raises(OfflineError) as failure:
        load_ucr(NAME, tmp_path)
    assert "secret" not in str(failure.value)


def test_mirrors_replace_the_hosts(tmp_path, server, no_real_hosts, monkeypatch):
    server.pages[f"/mirror/{NAME}.zip"] = zipped()
    monkeypatch.setenv("JETSC_MIRRORS", f"{no_real_hosts}, {server.url}/mirror/{{name}}.zip")
    assert len(load_ucr(NAME, tmp_path)[0].x) == 150
    assert server.asked == [f"/mirror/{NAME}.zip"]


def test_a_download_past_the_limit_is_stopped(tmp_path, server, monkeypatch):
    server.pages[f"/{NAME}.zip"] = zipped()
    monkeypatch.setattr(hosts, "MAX_BYTES", 1000)
    with pytest.raises(OSError, match="past the limit"):
        load_ucr(NAME, tmp_path)


def test_downloads_at_the_same_time_leave_one_copy(tmp_path, server):
    server.pages[f"/{NAME}.zip"] = zipped()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: download.download(NAME, tmp_path), range(3)))
    found = sorted(path.name for path in tmp_path.rglob("*"))
    assert found == [NAME, f"{NAME}_TEST.ts", f"{NAME}_TRAIN.ts"]


def test_a_users_folder_is_never_replaced(tmp_path, server):
    server.pages[f"/{NAME}.zip"] = zipped()
    (tmp_path / NAME).mkdir()
    (notes := tmp_path / NAME / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="move it away"):
        load_ucr(NAME, tmp_path)
    assert notes.read_text() == "mine"
