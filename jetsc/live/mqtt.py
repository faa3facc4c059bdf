"""Readings from an MQTT 5 broker, and rows to it.

The broker keeps a reading until it is acknowledged, and that waits for the state to be saved. The
network is served from the caller's thread, so an acknowledgement cannot outlive its connection.
"""

import os
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations, starmap, zip_longest
from typing import Any
from urllib.parse import unquote

try:
    from paho.mqtt import client as mqtt
except ImportError:
    raise ValueError('--mqtt needs paho-mqtt: install jetsc with its extra, as ".[mqtt]"') from None
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from jetsc.live.messages import Remarks
from jetsc.live.records import MAX_LINE_BYTES, Batch
from jetsc.live.state import Session

PASSWORD = "JETSC_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_URL = re.compile(r"(mqtts?)://(?:(.*)@)?([\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?/?", re.IGNORECASE)
_FILTER = re.compile(r"(?=.)((\+|[^/+#]*)/)*([+#]|[^/+#]*)")
_WINDOW = 10_000  # readings that the broker may send ahead of their acknowledgements
_BATCH = 250  # messages
_NEVER = 2**32 - 1  # as the time after which a session expires
_PAUSE_SECONDS, _ANSWER_SECONDS = 0.2, 30.0


class Broker:
    """A lasting `session`, subscribed to `topics`, that publishes on any `topic`."""

    def __init__(
        self, url: str, topics: list[str], topic: str | None, session: Session, remarks: Remarks
    ) -> None:
        # No error shows an option's value: it may be a URL with a password.
        if topic is not None and (not topic or _has_wildcard(topic)):
            raise ValueError("--publish needs one topic, with no + or #")
        if not all(map(_FILTER.fullmatch, topics)):
            raise ValueError("--subscribe needs a topic, as plant/+/readings and plant/# are")
        if any(starmap(_overlap, combinations(set(topics), 2))):
            raise ValueError("two --subscribe topics overlap, so readings would come twice")
        self._topics, self.topic, self._session = topics, topic, session
        self._warn = remarks.warnings.append
        self._client, self._host, self._port = _client(url, session.client_id)
        self.name = f"the broker at {self._host}:{self._port}"
        self._inbox: list[mqtt.MQTTMessage] = []
        self._answers: dict[int, list[Any]] = {}  # reason codes, by packet id; 0 for connecting
        self._taken: list[tuple[int, int]] = []  # packet ids and checksums, not yet counted
        self._counted: list[int] = []  # packet ids, not yet acknowledged
        self._sent: list[int] = []  # packet ids of rows, not yet taken
        self._has_warned_of_qos = self._is_quiet = self._is_resumed = False
        client, answer = self._client, self._answers.__setitem__
        client.on_message = lambda _, __, message: self._inbox.append(message)
        client.on_publish = lambda _, __, packet, code, ___: answer(packet, [code])
        client.on_subscribe = lambda _, __, packet, codes, ___: answer(packet, codes)
        client.on_unsubscribe = lambda _, __, packet, codes, ___: answer(packet, codes)
        client.on_connect = self._on_connect

    @property
    def is_waiting(self) -> bool:
        """Whether readings have paused with some unacknowledged, which may hold others back."""
        return self._is_quiet and bool(self._counted)

    @property
    def is_full(self) -> bool:
        """Whether so many are unacknowledged that the broker will soon hold others back."""
        return len(self._counted) >= _WINDOW // 2

    def connect(self, save: Callable[[], None]) -> None:
        """Take up the session, subscribe, and `save` that. A failure leaves the session as it was.

        OSError if the broker is away or refuses.
        """
        limits = Properties(PacketTypes.CONNECT)
        limits.SessionExpiryInterval, limits.ReceiveMaximum = _NEVER, _WINDOW
        limits.MaximumPacketSize = 2 * MAX_LINE_BYTES
        try:
            self._client.connect(self._host, self._port, clean_start=False, properties=limits)
        except OSError as error:
            raise ConnectionError(f"cannot reach {self.name}: {error}") from None
        self._await(0, "the connection")
        once, before = SubscribeOptions.RETAIN_SEND_IF_NEW_SUB, self._session.topics
        options = SubscribeOptions(qos=1, noLocal=True, retainHandling=once)
        added = [topic for topic in self._topics if topic not in before]
        try:
            _, packet = self._client.subscribe([(topic, options) for topic in self._topics])
            self._await(packet, "--subscribe")
            self._session.topics = before + added
            save()
        except Exception:
            self._session.topics = before
            with suppress(OSError):
                self._withdraw(added if before else [])  # Another state may have made the session.
            raise
        if stale := [topic for topic in before if topic not in self._topics]:
            self._await(self._client.unsubscribe(stale)[1], "to unsubscribe")
            self._warn(f"the session no longer takes {', '.join(stale)}, which --subscribe lacks")
        self._session.topics = self._topics

    def arrivals(self, signals: list[int]) -> Iterator[Batch]:
        """The messages that have come, or none after a pause. A signal raises KeyboardInterrupt."""
        by_topic = len(self._topics) > 1 or _has_wildcard(self._topics[0])
        while not signals:
            self._client.loop(0 if self._inbox else _PAUSE_SECONDS)
            count = 0
            while count < len(self._inbox) < _BATCH:
                count = len(self._inbox)
                self._client.loop(0)
            messages, self._inbox, self._is_quiet = self._inbox, [], not self._inbox
            new = [message for message in messages if self._is_new(message)]
            topics = [message.topic for message in new] if by_topic else None
            yield Batch([bytes(message.payload) for message in new], topics, is_queued=True)
        raise KeyboardInterrupt

    def count_taken(self) -> None:
        """The messages so far are in the streams, so the next save makes them safe."""
        receipts = self._session.receipts
        for packet, checksum in self._taken:
            receipts.pop(packet, None)
            receipts[packet] = checksum
            self._counted.append(packet)
        for packet in list(receipts)[:-_WINDOW] if self._taken else ():
            del receipts[packet]
        self._taken = []

    def acknowledge(self) -> None:
        """The state has been saved."""
        for packet in self._counted:
            self._client.ack(packet, 1)
        self._counted = []

    def publish(self, rows: list[str]) -> None:
        """Queue rows, if there is a topic for them. They are sent again on each new connection."""
        self._sent += [self._client.publish(self.topic, row, 1).mid for row in rows if self.topic]

    def has_delivered(self) -> bool:
        """Wait until the broker has taken every row. False if the connection is lost."""
        with suppress(ConnectionError):
            while self._sent:
                self._await(self._sent[0], "--publish")
                del self._sent[0]
            return self._client.socket() is not None and self._client.is_connected()
        return False

    def close(self) -> None:
        self._client.disconnect()

    def _withdraw(self, topics: list[str]) -> None:
        """Undo a start: end the session that it made, or else the subscriptions that it added."""
        ending = Properties(PacketTypes.DISCONNECT)
        ending.SessionExpiryInterval = _NEVER if self._is_resumed else 0
        if topics:
            self._await(self._client.unsubscribe(topics)[1], "to unsubscribe")
        self._client.disconnect(properties=ending)

    def _on_connect(self, _: Any, __: Any, flags: Any, code: Any, ___: Any) -> None:
        self._answers[0], self._is_resumed = [code], flags.session_present
        if code.is_failure:
            return
        # A session sends again what was not acknowledged. Without it, old packet ids mean nothing.
        self._inbox = [m for m in self._inbox if not (m.mid and flags.session_present)]
        self._taken, self._counted = [], []
        for message in self._inbox:
            message.mid = 0
        if self._session.topics and not flags.session_present:
            self._session.receipts.clear()
            self._warn(f"{self.name} lost the session, and any readings that it had queued")

    def _await(self, packet: Any, request: str) -> None:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while packet not in self._answers:
            is_lost = self._client.loop(_PAUSE_SECONDS) or time.monotonic() > deadline
            if is_lost and packet not in self._answers:
                raise ConnectionError(f"{self.name} did not answer {request}")
        for code in self._answers.pop(packet):
            if code.is_failure:
                raise PermissionError(f"{self.name} refused {request}: {code}")

    def _is_new(self, message: mqtt.MQTTMessage) -> bool:
        """A message that was saved comes again if its acknowledgement was lost."""
        checksum = zlib.crc32(message.payload)
        if not (message.qos or self._has_warned_of_qos):
            self._warn("readings come at QoS 0, which brokers do not keep: publish them at QoS 1")
            self._has_warned_of_qos = True
        if message.dup and self._session.receipts.get(message.mid) == checksum:
            self._counted.append(message.mid)
            return False
        if message.mid:
            self._taken.append((message.mid, checksum))
        return bool(message.payload)  # An empty one only clears a retained message.


def _has_wildcard(topic: str) -> bool:
    return "+" in topic or "#" in topic


def _overlap(one: str, other: str) -> bool:
    """Whether some topic matches both filters."""
    for levels in zip_longest(one.split("/"), other.split("/")):
        if "#" in levels or None in levels or not ("+" in levels or levels[0] == levels[1]):
            return "#" in levels
    return True


def _client(url: str, client_id: str) -> tuple[mqtt.Client, str, int]:
    """A client, with its host and port. All that is before the URL's last @ is the user's."""
    if not (match := _URL.fullmatch(url)) or int(match[4] or 0) >= 2**16:
        raise ValueError("--mqtt must be mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS")
    scheme, user, host, port = match[1].lower(), *match.groups("")[1:]
    if ":" in user:
        raise ValueError(f"other users can see a password in --mqtt: put it in {PASSWORD}")
    version = CallbackAPIVersion.VERSION2
    client = mqtt.Client(version, client_id, protocol=mqtt.MQTTv5, manual_ack=True)
    if user:
        client.username_pw_set(unquote(user), os.environ.get(PASSWORD))
    if scheme == "mqtts":
        client.tls_set()
    return client, host.strip("[]"), int(port or _PORTS[scheme])
