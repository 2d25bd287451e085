"""The queue side: takes requests from SQS and stores their results in S3. Each is answered at least once.

Receiving, answering and storing overlap, so the model does not wait for AWS.
"""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ..errors import RankyardError
from .batching import Batcher
from .formats import BadRequest, error_json, id_in, parse_request, result_json
from .sources import split_address

log = logging.getLogger(__name__)
_MAX_MESSAGES = 10  # The most that SQS takes or returns in one call.
# The model always has a batch waiting, while the next is on its way. More would only keep them from other tasks.
_MAX_UNANSWERED = 3 * _MAX_MESSAGES
_MAX_IN_HAND = 5 * _MAX_MESSAGES
_POLL_SECONDS = 10  # A stop waits for the poll in progress, as abandoning it would hide whatever it received.
_MIN_VISIBILITY_SECONDS = 3
_CLIENT_CONFIG = Config(
    retries={"mode": "standard"},
    connect_timeout=5,
    read_timeout=_POLL_SECONDS + 10,
    max_pool_connections=_MAX_IN_HAND + 2,
)


class Worker:
    def __init__(self, batcher: Batcher, queue_url: str, results_prefix: str) -> None:
        self._batcher, self._queue_url = batcher, queue_url
        self._bucket, self._prefix = split_address(results_prefix)
        self._sqs, self._s3 = boto3.client("sqs", config=_CLIENT_CONFIG), boto3.client("s3", config=_CLIENT_CONFIG)
        try:
            queue = self._sqs.get_queue_attributes(QueueUrl=queue_url, AttributeNames=["VisibilityTimeout"])
        except (BotoCoreError, ClientError) as error:
            raise RankyardError(f"Cannot read the queue {queue_url}: {error}. Check its address and policy.") from None
        self._visibility_seconds = max(int(queue["Attributes"]["VisibilityTimeout"]), _MIN_VISIBILITY_SECONDS)
        self._unanswered: set[str] = set()  # The receipts of the messages that the model has yet to answer.
        self._in_hand: set[str] = set()  # Those, and the ones whose results are being stored.
        self._changed = threading.Condition()

    def run(self, stopping: threading.Event) -> None:
        """Work until `stopping` is set, and finish the messages in hand."""
        finished = threading.Event()
        keeper = threading.Thread(target=self._keep_invisible, args=[finished], name="visibility")
        keeper.start()
        try:
            with ThreadPoolExecutor(_MAX_IN_HAND, "message") as pool:
                while True:
                    with self._changed:
                        self._changed.wait_for(self._has_room)
                    if stopping.is_set() or self._batcher.broken:
                        break
                    for message in self._receive(stopping):
                        with self._changed:
                            self._unanswered.add(message["ReceiptHandle"])
                            self._in_hand.add(message["ReceiptHandle"])
                        pool.submit(self._handle, message)
        finally:
            finished.set()
            keeper.join()

    def _has_room(self) -> bool:
        unanswered, in_hand = len(self._unanswered) + _MAX_MESSAGES, len(self._in_hand) + _MAX_MESSAGES
        return unanswered <= _MAX_UNANSWERED and in_hand <= _MAX_IN_HAND

    def _strike_off(self, message: Any, *lists: set[str]) -> None:
        with self._changed:
            for receipts in lists:
                receipts.discard(message["ReceiptHandle"])
            self._changed.notify()

    def _receive(self, stopping: threading.Event) -> list[Any]:
        try:
            reply = self._sqs.receive_message(
                QueueUrl=self._queue_url,
                MaxNumberOfMessages=_MAX_MESSAGES,
                WaitTimeSeconds=_POLL_SECONDS,
                VisibilityTimeout=self._visibility_seconds,
            )
        except (BotoCoreError, ClientError) as error:
            log.error("Cannot receive from %s: %s", self._queue_url, error)
            stopping.wait(_POLL_SECONDS)
            return []
        return list(reply.get("Messages", []))

    def _keep_invisible(self, finished: threading.Event) -> None:
        """Hide the messages in hand for as long as they take, so that no other task starts on them."""
        while not finished.wait(self._visibility_seconds / 3):
            with self._changed:
                entries = [
                    {"Id": str(n), "ReceiptHandle": receipt, "VisibilityTimeout": self._visibility_seconds}
                    for n, receipt in enumerate(self._in_hand)
                ]
            for start in range(0, len(entries), _MAX_MESSAGES):
                some = entries[start : start + _MAX_MESSAGES]
                try:
                    self._sqs.change_message_visibility_batch(QueueUrl=self._queue_url, Entries=some)
                except (BotoCoreError, ClientError) as error:
                    log.warning("Cannot extend visibility, so another task may repeat this work: %s", error)

    def _handle(self, message: Any) -> None:
        """Answer one message. If that fails, SQS delivers it again, and finally moves it to the dead-letter queue."""
        try:
            name, result = self._result_of(message)
            self._strike_off(message, self._unanswered)
            key = f"{self._prefix}{name}.json"
            self._s3.put_object(Bucket=self._bucket, Key=key, Body=result, ContentType="application/json")
            self._sqs.delete_message(QueueUrl=self._queue_url, ReceiptHandle=message["ReceiptHandle"])
        except Exception as error:
            log.error("Message %s stays on the queue: %s", message["MessageId"], error)
        finally:
            self._strike_off(message, self._unanswered, self._in_hand)

    def _result_of(self, message: Any) -> tuple[str, bytes]:
        """Its name and its content. A request that no retry would help has an error as its result."""
        model, body = self._batcher.model, message["Body"].encode()
        try:
            request = parse_request(body)
            name = request.id or message["MessageId"]
            return name, result_json(name, model.name, model.task, self._batcher.submit(request).result())
        except BadRequest as error:
            log.warning("Message %s is not a valid request: %a", message["MessageId"], str(error))
            name = id_in(body) or message["MessageId"]
            return name, error_json(name, str(error))
