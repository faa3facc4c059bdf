"""Sets by name: the catalogue, the data folder, and downloads from a server on loopback."""

import io
import socket
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jetsc import load_ucr
from jetsc.datasets import download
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
def no_real_hosts(monkeypatch):
    """Every download goes to a port that this test holds and that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/{{name}}.zip"
        monkeypatch.setattr(download, "HOSTS", ((url,), (url,)))
        monkeypatch.delenv("JETSC_MIRRORS", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield url


@pytest.fixture
def server(monkeypatch):
    """Stands in for both hosts: `pages` maps paths to replies, and `asked` records requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.asked.append(self.path)
            body = httpd.pages.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body) + 99 * body.endswith(b"cut")))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.pages, httpd.asked, httpd.url = {}, [], f"http://127.0.0.1:{httpd.server_port}"
        loose = tuple(f"{httpd.url}/{{record}}/{{name}}_{split}.ts" for split in ("TRAIN", "TEST"))
        monkeypatch.setattr(download, "HOSTS", ((httpd.url + "/{name}.zip",), loose))
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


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


def test_a_download_is_cached(tmp_path, server):
    server.pages[f"/{NAME}.zip"] = zipped()
    for _ in range(2):
        train, test = load_ucr(NAME, tmp_path / "new")
        assert_array_equal([train.x, test.x], np.full((2, 150, 15), 0.5))
    assert server.asked == [f"/{NAME}.zip"]
    assert [path.name for path in (tmp_path / "new").iterdir()] == [NAME]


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
def test_a_bad_reply_caches_nothing_and_the_second_host_serves(tmp_path, server, reply, cause):
    server.pages[f"/{NAME}.zip"] = reply
    second = [f"/{ARCHIVE[NAME].record}/{NAME}_{split}.ts" for split in ("TRAIN", "TEST")]
    server.pages[second[0]] = ts_file(value=7)
    with pytest.raises(OSError, match=f"{cause}.*--data-dir") as failure:
        load_ucr(NAME, tmp_path)
    assert not isinstance(failure.value, OfflineError)
    assert not list(tmp_path.iterdir())
    server.pages[second[1]] = ts_file(value=7)
    assert (load_ucr(NAME, tmp_path)[1].x == 7).all()


def test_with_no_host_the_error_says_how_to_use_local_files(tmp_path):
    with pytest.raises(OfflineError, match=f"no answer.*{NAME}_TRAIN.*--data-dir"):
        load_ucr(NAME, tmp_path)
    assert not list(tmp_path.iterdir())


def test_mirrors_replace_the_hosts(tmp_path, server, no_real_hosts, monkeypatch):
    server.pages[f"/mirror/{NAME}.zip"] = zipped()
    monkeypatch.setenv("JETSC_MIRRORS", f"{no_real_hosts}, {server.url}/mirror/{{name}}.zip")
    assert len(load_ucr(NAME, tmp_path)[0].x) == 150
    assert server.asked == [f"/mirror/{NAME}.zip"]


def test_a_download_past_the_limit_is_stopped(tmp_path, server, monkeypatch):
    server.pages[f"/{NAME}.zip"] = zipped()
    monkeypatch.setattr(download, "MAX_BYTES", 1000)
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
