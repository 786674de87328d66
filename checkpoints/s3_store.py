"""The fleet's store: S3, or a compatible server, through boto3."""

from __future__ import annotations

import random
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError

from layby.checkpoints.store import in_parallel
from layby.errors import BadInput, Unavailable

_CONFIG = Config(
    connect_timeout=2,
    read_timeout=4,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=128,
    # Every object carries its own digest, and some compatible servers refuse the newer checksums.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_CONFLICT_TRIES = 5


class S3Store:
    def __init__(self, bucket: str, prefix: str = "") -> None:
        try:
            self._client = boto3.session.Session().client("s3", config=_CONFIG)
            if "@" in _without_password(self._client.meta.endpoint_url):
                raise ValueError("a password ends the host early")
        except BotoCoreError as error:
            raise BadInput(f"The AWS settings are not usable: {_without_password(error)}") from None
        except ValueError:
            # Its message repeats the URL, and in one that does not parse the password could be anywhere.
            raise BadInput("The AWS settings are not usable. Check that AWS_ENDPOINT_URL is a valid URL.") from None
        self._bucket = bucket
        self._prefix = f"{prefix.strip('/')}/" if prefix.strip("/") else ""
        self.location = f"s3://{bucket}/{self._prefix} on {_without_password(self._client.meta.endpoint_url)}"

    def create(self, key: str, data: bytes) -> bool:
        with self._errors():
            tries = 0
            while True:
                try:
                    self._client.put_object(**self._object(key), Body=data, IfNoneMatch="*")
                    return True
                except ClientError as error:
                    status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                    if status == 412:
                        return False
                    # 409 means that another write of this key is under way, and nobody has won yet.
                    tries += 1
                    if status != 409 or tries == _CONFLICT_TRIES:
                        raise
                    time.sleep(random.uniform(0, 0.05 * tries))

    def read(self, key: str) -> bytes | None:
        with self._errors():
            try:
                return bytes(self._client.get_object(**self._object(key))["Body"].read())
            except ClientError as error:
                if error.response["Error"].get("Code") == "NoSuchKey":
                    return None
                raise

    def keys(self, prefix: str) -> Iterator[str]:
        more: dict[str, str] = {}
        while True:
            with self._errors():
                page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + prefix, **more)
            yield from (item["Key"].removeprefix(self._prefix) for item in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return
            more = {"ContinuationToken": page["NextContinuationToken"]}

    def delete(self, keys: Sequence[str]) -> None:
        # One by one: the bulk call needs a checksum that compatible servers disagree about.
        with self._errors():
            in_parallel(lambda key: self._client.delete_object(**self._object(key)), keys)

    def _object(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ParamValidationError:
            raise BadInput(f"{self.location} does not name a valid bucket. Check LAYBY_STORE_URL.") from None
        except ClientError as error:
            detail = error.response.get("Error", {})
            said = f"{detail.get('Code')}: {detail.get('Message')}"
            raise Unavailable(f"The store at {self.location} refused a request ({said}).") from None
        except BotoCoreError as error:
            cause = _without_password(error).split(': "', 1)[0]
            raise Unavailable(f"Cannot reach the store at {self.location}: {cause}.") from None


def _without_password(text: object) -> str:
    return re.sub(r"//[^/\s]*@", "//", str(text))
