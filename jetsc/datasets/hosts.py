"""HTTP downloads with a rate limit per host, back-off, and errors that say whether to retry."""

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

BACKOFF_S = (0.5, 1, 2, 4, 8)  # The waits between successive tries for one data set.
MAX_WAIT_S = 120  # A host whose Retry-After is longer than this is skipped, not waited for.
READ_TIMEOUT_S = 120  # The longest silence during a transfer.
CONNECT_TIMEOUT_S = 30

# Until a host has answered once, silence most likely means that there is no network, so these
# lower limits apply.
FIRST_CONTACT_TRIES, FIRST_CONTACT_TIMEOUT_S = 3, 5

_BUSY_STATUSES = {408, 429, 500, 502, 503, 504}
_log = logging.getLogger("jetsc.datasets")


class Refused(Exception):
    """The request failed, and a retry would not help."""


class Transient(Exception):
    """The request failed, but a retry may succeed."""


class NoAnswer(Transient):
    """The host could not be reached, or sent no response."""


@dataclass
class Host:
    """This process's retry and rate-limit state for one server. Requests run one at a time."""

    name: str
    has_answered: bool = False
    failures: int = 0  # Consecutive transient failures.
    ready_at: float = -math.inf  # The `time.monotonic()` before which no request may be sent.
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @property
    def tries(self) -> int:
        """The most tries to make for one data set."""
        return len(BACKOFF_S) + 1 if self.has_answered else FIRST_CONTACT_TRIES

    def fetch(self, url: str, path: Path, pause_s: float) -> Path:
        """Download `url` to `path`, unless that file exists.

        The next request to this host, by any of the user's processes, waits at least `pause_s`.
        """
        import pooch

        def downloader(url: str, partial_file: str, _: Any) -> None:
            with self._lock:
                self._wait()
                try:
                    with _rate_limited(self.name, pause_s):
                        self._request(url, partial_file)
                    self.failures = 0
                finally:
                    self._postpone(pause_s)

        # Silence pooch in this thread: it logs each URL, which may contain a mirror's password.
        def hide(record: logging.LogRecord) -> bool:
            return record.thread != caller

        caller = threading.get_ident()
        pooch.get_logger().addFilter(hide)
        try:
            return Path(pooch.retrieve(url, None, path.name, path.parent, downloader=downloader))
        finally:
            pooch.get_logger().removeFilter(hide)

    def back_off(self, tried: int) -> None:
        """Record that try number `tried`, from 1, failed transiently, and delay the next one."""
        self.failures += 1
        if tried < self.tries:
            self._postpone(BACKOFF_S[tried - 1])

    def _postpone(self, seconds: float) -> None:
        self.ready_at = max(self.ready_at, time.monotonic() + seconds)

    def _wait(self) -> None:
        seconds = self.ready_at - time.monotonic()
        if seconds > MAX_WAIT_S:
            raise Refused(f"it asks for a wait of {seconds:.0f} s")
        if seconds > BACKOFF_S[-1]:
            _log.warning("Waiting %.0f s, as %s asks", seconds, self.name)
        time.sleep(max(seconds, 0))

    def _request(self, url: str, partial_file: str) -> None:
        import pooch
        import requests

        replies: list[requests.Response] = []
        connect_timeout = CONNECT_TIMEOUT_S if self.has_answered else FIRST_CONTACT_TIMEOUT_S
        get = pooch.HTTPDownloader(
            timeout=(connect_timeout, READ_TIMEOUT_S),
            chunk_size=2**16,
            headers={"User-Agent": f"jetsc/{__version__}"},
            hooks={"response": lambda reply, **_: replies.append(reply)},
        )
        try:
            with _BoundedWriter(io.FileIO(partial_file, "w")) as file:
                get(url, file, None)
        except requests.HTTPError:
            status = replies[-1].status_code
            self._postpone(_retry_after(replies[-1]))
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
                self.has_answered = True
                reply.close()


@contextlib.contextmanager
def _rate_limited(host: str, pause_s: float) -> Iterator[None]:
    """Keep requests to a host `pause_s` apart across processes, such as the shards of a sweep.

    A lock file admits one process at a time. Another file's modification time records when the
    last request ended.
    """
    ended = platformdirs.user_cache_path("jetsc") / "hosts" / quote(host, safe="")

    def record_end() -> None:
        with contextlib.suppress(OSError):
            ended.touch()
            os.utime(ended, (time.time(),) * 2)  # Use this machine's clock, not a file server's.

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # With no cache folder, the limit is per process.
            if pause_s:
                stack.enter_context(FileLock(f"{ended}.lock"))
                stack.callback(record_end)
                time.sleep(min(max(ended.stat().st_mtime + pause_s - time.time(), 0), pause_s))
        yield


def host_of(url: str) -> Host:
    """The `Host` that is shared by all URLs with this host name and port."""
    return _named_host(urlsplit(url).netloc.rpartition("@")[2])


_named_host = functools.cache(Host)


def _retry_after(reply: "requests.Response") -> float:
    """The seconds in a reply's Retry-After header, or 0 if it is absent or malformed."""
    import urllib3

    try:
        return urllib3.Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except urllib3.exceptions.InvalidHeader:
        return 0


class _BoundedWriter(io.BufferedWriter):
    """A file that refuses to grow beyond MAX_BYTES."""

    def write(self, chunk: Any) -> int:
        check_limit(self.tell() + len(chunk), MAX_BYTES, "bytes in a download")
        return super().write(chunk)
