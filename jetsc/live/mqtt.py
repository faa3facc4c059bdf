"""An MQTT 5 client that receives readings from a broker and publishes output rows to it.

The broker keeps each reading until it is acknowledged, and a reading is acknowledged only after
the state that includes it has been saved, so a crash loses nothing. The network loop runs in the
caller's thread, which ensures that an acknowledgement goes out on the connection that it is for.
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

from jetsc.live.messages import Diagnostics
from jetsc.live.records import MAX_LINE_BYTES, Batch
from jetsc.live.state import Session

PASSWORD_ENV = "JETSC_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_URL = re.compile(r"(mqtts?)://(?:(.*)@)?([\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?/?", re.IGNORECASE)
_FILTER = re.compile(r"(?=.)((\+|[^/+#]*)/)*([+#]|[^/+#]*)")
_RECEIVE_MAXIMUM = 10_000  # the unacknowledged readings that the broker may have in flight
_MAX_BATCH = 250  # the most messages to collect before processing them
_NEVER = 2**32 - 1  # the session expiry interval that means never
_PAUSE_SECONDS, _REPLY_SECONDS = 0.2, 30.0


class Broker:
    """A persistent session with an MQTT broker.

    For each batch from `arrivals`, the caller processes it and calls `mark_processed`. After each
    save of the state, it calls `acknowledge`.

    Args:
        url: `mqtt://[USER@]HOST[:PORT]`, or `mqtts://...` for TLS.
        topics: The topic filters to subscribe to.
        topic: The topic to publish rows on, or None to publish nothing.
        session: The saved part of the session, which is updated in place.
        diagnostics: Receives the warnings.
    """

    def __init__(
        self,
        url: str,
        topics: list[str],
        topic: str | None,
        session: Session,
        diagnostics: Diagnostics,
    ) -> None:
        # These errors do not quote the option, which may be a misplaced URL with a password.
        if topic is not None and (not topic or _has_wildcard(topic)):
            raise ValueError("--publish needs one topic, with no + or #")
        if not all(map(_FILTER.fullmatch, topics)):
            raise ValueError("--subscribe needs a topic, as plant/+/readings and plant/# are")
        if any(starmap(_overlap, combinations(set(topics), 2))):
            raise ValueError("two --subscribe topics overlap, so readings would come twice")
        self._topics, self.topic, self._session = topics, topic, session
        self._warn = diagnostics.warnings.append
        self._client, self._host, self._port = _client(url, session.client_id)
        self.name = f"the broker at {self._host}:{self._port}"
        self._inbox: list[mqtt.MQTTMessage] = []
        self._replies: dict[int, list[Any]] = {}  # reason codes by packet id; 0 is for CONNECT
        self._received: list[tuple[int, int]] = []  # (packet id, checksum), not yet processed
        self._processed: list[int] = []  # packet ids, not yet acknowledged
        self._sent: list[int] = []  # packet ids of rows that the broker has not confirmed
        self._has_warned_of_qos = self._is_quiet = self._is_resumed = False
        client, reply = self._client, self._replies.__setitem__
        client.on_message = lambda _, __, message: self._inbox.append(message)
        client.on_publish = lambda _, __, packet, code, ___: reply(packet, [code])
        client.on_subscribe = lambda _, __, packet, codes, ___: reply(packet, codes)
        client.on_unsubscribe = lambda _, __, packet, codes, ___: reply(packet, codes)
        client.on_connect = self._on_connect

    @property
    def is_waiting(self) -> bool:
        """Whether readings have paused, perhaps because the broker awaits acknowledgements."""
        return self._is_quiet and bool(self._processed)

    @property
    def is_full(self) -> bool:
        """Whether so many readings are unacknowledged that the broker will soon stop sending."""
        return len(self._processed) >= _RECEIVE_MAXIMUM // 2

    def connect(self, save: Callable[[], None]) -> None:
        """Resume or start the session, subscribe, and call `save` to record the subscriptions.

        Raises OSError if the broker is unreachable or refuses. The session is then left as it was.
        """
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval, properties.ReceiveMaximum = _NEVER, _RECEIVE_MAXIMUM
        properties.MaximumPacketSize = 2 * MAX_LINE_BYTES
        try:
            self._client.connect(self._host, self._port, clean_start=False, properties=properties)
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
                # With no saved topics, the subscriptions may be those of another state file.
                self._withdraw(added if before else [])
            raise
        if stale := [topic for topic in before if topic not in self._topics]:
            self._await(self._client.unsubscribe(stale)[1], "to unsubscribe")
            self._warn(f"the session no longer takes {', '.join(stale)}, which --subscribe lacks")
        self._session.topics = self._topics

    def arrivals(self, signals: list[int]) -> Iterator[Batch]:
        """Yield batches of messages as they arrive, and an empty batch after each pause.

        Raises KeyboardInterrupt once `signals`, which a signal handler fills, is not empty.
        """
        by_topic = len(self._topics) > 1 or _has_wildcard(self._topics[0])
        while not signals:
            self._client.loop(0 if self._inbox else _PAUSE_SECONDS)
            count = 0  # Keep reading for as long as more messages are ready.
            while count < len(self._inbox) < _MAX_BATCH:
                count = len(self._inbox)
                self._client.loop(0)
            messages, self._inbox, self._is_quiet = self._inbox, [], not self._inbox
            new = [message for message in messages if self._is_new(message)]
            topics = [message.topic for message in new] if by_topic else None
            yield Batch([bytes(message.payload) for message in new], topics, is_queued=True)
        raise KeyboardInterrupt

    def mark_processed(self) -> None:
        """Record that the messages so far are in the state, to be acknowledged after a save."""
        receipts = self._session.receipts
        for packet, checksum in self._received:
            receipts.pop(packet, None)
            receipts[packet] = checksum
            self._processed.append(packet)
        for packet in list(receipts)[:-_RECEIVE_MAXIMUM] if self._received else ():
            del receipts[packet]
        self._received = []

    def acknowledge(self) -> None:
        """Acknowledge the processed messages. Call this only once the state has been saved."""
        for packet in self._processed:
            self._client.ack(packet, 1)
        self._processed = []

    def publish(self, rows: list[str]) -> None:
        """Queue rows, if there is a topic for them. Any unconfirmed are resent on reconnecting."""
        self._sent += [self._client.publish(self.topic, row, 1).mid for row in rows if self.topic]

    def has_delivered(self) -> bool:
        """Wait until the broker has confirmed every row. Return False if the connection is lost."""
        with suppress(ConnectionError):
            while self._sent:
                self._await(self._sent[0], "--publish")
                del self._sent[0]
            return self._client.socket() is not None and self._client.is_connected()
        return False

    def close(self) -> None:
        self._client.disconnect()

    def _withdraw(self, topics: list[str]) -> None:
        """Undo a failed start: drop the `topics` that it added, and end a session that is new."""
        ending = Properties(PacketTypes.DISCONNECT)
        ending.SessionExpiryInterval = _NEVER if self._is_resumed else 0
        if topics:
            self._await(self._client.unsubscribe(topics)[1], "to unsubscribe")
        self._client.disconnect(properties=ending)

    def _on_connect(self, _: Any, __: Any, flags: Any, code: Any, ___: Any) -> None:
        self._replies[0], self._is_resumed = [code], flags.session_present
        if code.is_failure:
            return
        # A resumed session resends whatever was not acknowledged, so those messages are dropped
        # here. In a new session they are kept, but their packet ids are no longer valid.
        self._inbox = [m for m in self._inbox if not (m.mid and flags.session_present)]
        self._received, self._processed = [], []
        for message in self._inbox:
            message.mid = 0
        if self._session.topics and not flags.session_present:
            self._session.receipts.clear()
            self._warn(f"{self.name} lost the session, and any readings that it had queued")

    def _await(self, packet: Any, request: str) -> None:
        """Run the network loop until the broker replies to `packet`. Raise unless it agrees."""
        deadline = time.monotonic() + _REPLY_SECONDS
        while packet not in self._replies:
            is_lost = self._client.loop(_PAUSE_SECONDS) or time.monotonic() > deadline
            if is_lost and packet not in self._replies:
                raise ConnectionError(f"{self.name} did not answer {request}")
        for code in self._replies.pop(packet):
            if code.is_failure:
                raise PermissionError(f"{self.name} refused {request}: {code}")

    def _is_new(self, message: mqtt.MQTTMessage) -> bool:
        """Note a message's arrival, and return whether it should be processed.

        A message that is already in the state comes again if its acknowledgement was lost.
        """
        checksum = zlib.crc32(message.payload)
        if not (message.qos or self._has_warned_of_qos):
            self._warn("readings come at QoS 0, which brokers do not keep: publish them at QoS 1")
            self._has_warned_of_qos = True
        if message.dup and self._session.receipts.get(message.mid) == checksum:
            self._processed.append(message.mid)
            return False
        if message.mid:
            self._received.append((message.mid, checksum))
        return bool(message.payload)  # An empty payload only clears a retained message.


def _has_wildcard(topic: str) -> bool:
    return "+" in topic or "#" in topic


def _overlap(one: str, other: str) -> bool:
    """Whether some topic matches both filters."""
    for levels in zip_longest(one.split("/"), other.split("/")):
        if "#" in levels or None in levels or not ("+" in levels or levels[0] == levels[1]):
            return "#" in levels
    return True


def _client(url: str, client_id: str) -> tuple[mqtt.Client, str, int]:
    """Return a client for the URL, with its host and port. The user name may itself contain @."""
    if not (match := _URL.fullmatch(url)) or int(match[4] or 0) >= 2**16:
        raise ValueError("--mqtt must be mqtt://[USER@]HOST[:PORT], or mqtts:// for TLS")
    scheme, user, host, port = match[1].lower(), *match.groups("")[1:]
    if ":" in user:
        raise ValueError(f"other users can see a password in --mqtt: put it in {PASSWORD_ENV}")
    version = CallbackAPIVersion.VERSION2
    client = mqtt.Client(version, client_id, protocol=mqtt.MQTTv5, manual_ack=True)
    if user:
        client.username_pw_set(unquote(user), os.environ.get(PASSWORD_ENV))
    if scheme == "mqtts":
        client.tls_set()
    return client, host.strip("[]"), int(port or _PORTS[scheme])
