"""Requests to one host: paced, spaced out after a failure, and with each failure given a kind."""

import contextlib
import functools
import io
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import platformdirs
from filelock import FileLock

from jetsc.io.limits import MAX_BYTES, check_limit
from jetsc.version import __version__

if TYPE_CHECKING:
    import requests

BACKOFF_S = (0.5, 1, 2, 4, 8)  # between the tries for one set
LONGEST_WAIT_S = 120  # a host whose Retry-After is longer is passed over until then
READ_TIMEOUT_S = 120  # between bytes

# Until a host has answered, silence most likely means that there is no network: give up soon.
TRIES = {"unproven": 3, "proven": len(BACKOFF_S) + 1}
CONNECT_TIMEOUT_S = {"unproven": 5, "proven": 30}

_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_log = logging.getLogger("jetsc.datasets")


class Refused(Exception):
    """Asking again would not help."""


class Transient(Exception):
    """Asking again may help."""


class NoAnswer(Transient):
    """No reply began."""


@dataclass
class Host:
    """What this process has learnt of a server. Threads take turns with it."""

    name: str
    standing: str = "unproven"  # "proven" once it has answered
    failures: int = 0  # in a row
    ready_at: float = -math.inf  # by time.monotonic
    _turn: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @property
    def tries(self) -> int:
        """How often to ask it for one set."""
        return TRIES[self.standing]

    def fetch(self, url: str, path: Path, pause_s: float) -> Path:
        """Download `url` to `path` unless it is there.

        The next request by any of this user's processes waits `pause_s` or more.
        """
        import pooch

        def downloader(url: str, partial_file: str, _: Any) -> None:
            with self._turn:
                self._wait()
                try:
                    with _paced(self.name, pause_s):
                        self._request(url, partial_file)
                    self.failures = 0
                finally:
                    self._rest(pause_s)

        # pooch prints each address, which may hold a mirror's password, and advice on checksums.
        def hide(record: logging.LogRecord) -> bool:
            return record.thread != caller

        caller = threading.get_ident()
        pooch.get_logger().addFilter(hide)
        try:
            return Path(pooch.retrieve(url, None, path.name, path.parent, downloader=downloader))
        finally:
            pooch.get_logger().removeFilter(hide)

    def back_off(self, tried: int) -> None:
        """Note that try number `tried`, from 1, met a `Transient`."""
        self.failures += 1
        if tried < self.tries:
            self._rest(BACKOFF_S[tried - 1])

    def _rest(self, seconds: float) -> None:
        self.ready_at = max(self.ready_at, time.monotonic() + seconds)

    def _wait(self) -> None:
        seconds = self.ready_at - time.monotonic()
        if seconds > LONGEST_WAIT_S:
            raise Refused(f"it asks for a wait of {seconds:.0f} s")
        if seconds > BACKOFF_S[-1]:
            _log.warning("Waiting %.0f s, as %s asks", seconds, self.name)
        time.sleep(max(seconds, 0))

    def _request(self, url: str, partial_file: str) -> None:
        import pooch
        import requests

        replies: list[requests.Response] = []
        get = pooch.HTTPDownloader(
            timeout=(CONNECT_TIMEOUT_S[self.standing], READ_TIMEOUT_S),
            chunk_size=2**16,
            headers={"User-Agent": f"jetsc/{__version__}"},
            hooks={"response": lambda reply, **_: replies.append(reply)},
        )
        try:
            with _BoundedWriter(io.FileIO(partial_file, "w")) as file:
                get(url, file, None)
        except requests.HTTPError:
            status = replies[-1].status_code
            self._rest(_retry_after(replies[-1]))
            kind = Transient if status in _BUSY_STATUSES else Refused
            raise kind(f"HTTP status {status}") from None
        except requests.exceptions.SSLError:
            raise NoAnswer("no secure connection") from None
        except requests.RequestException as error:
            if replies:
                raise Transient(f"the transfer failed with {type(error).__name__}") from None
            if isinstance(error, requests.ConnectionError | requests.Timeout):
                raise NoAnswer("no answer") from None
            raise Refused(f"the address is not valid: {type(error).__name__}") from None
        finally:
            for reply in replies:
                self.standing = "proven"
                reply.close()


@contextlib.contextmanager
def _paced(host: str, pause_s: float) -> Iterator[None]:
    """Processes, such as a sweep's shards, take turns. A file's time says when the last ended."""
    ended = platformdirs.user_cache_path("jetsc") / "hosts" / quote(host, safe="")

    def note_the_end() -> None:
        with contextlib.suppress(OSError):
            ended.touch()
            os.utime(ended, (time.time(),) * 2)  # By this machine's clock, not a file server's.

    with contextlib.ExitStack() as turn:
        with contextlib.suppress(OSError):  # With no cache folder, each process keeps its own pace.
            if pause_s:
                turn.enter_context(FileLock(f"{ended}.lock"))
                turn.callback(note_the_end)
                time.sleep(min(max(ended.stat().st_mtime + pause_s - time.time(), 0), pause_s))
        yield


def host_of(url: str) -> Host:
    """The one `Host` of an address's name and port."""
    return _named_host(urlsplit(url).netloc.rpartition("@")[2])


_named_host = functools.cache(Host)


def _retry_after(reply: "requests.Response") -> float:
    """The seconds that a reply asks us to wait; 0 if it does not say, or not legibly."""
    import urllib3

    try:
        return urllib3.Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


class _BoundedWriter(io.BufferedWriter):
    def write(self, chunk: Any) -> int:
        check_limit(self.tell() + len(chunk), MAX_BYTES, "bytes in a download")
        return super().write(chunk)
