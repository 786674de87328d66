from datetime import UTC, datetime, timedelta

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials, RefreshableCredentials

from layby.checkpoints.stores.protocol import create_once
from layby.checkpoints.stores.s3 import S3Store
from layby.checkpoints.stores.s3_direct import signed
from tests.support.s3_proxy import S3Proxy
from tests.support.servers import BUCKET, DUMMY_AWS


@pytest.fixture
def link(s3, monkeypatch):
    with S3Proxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        yield proxy


@pytest.fixture
def store(link, tmp_path):
    store = S3Store(BUCKET, f"direct/{tmp_path.name} \u00e9")
    store.through_boto3 = []
    store._client.meta.events.register("before-call.s3", lambda model, **_: store.through_boto3.append(model.name))
    return store


@pytest.mark.parametrize("token", [None, "to/ken=="])
@pytest.mark.parametrize(("method", "body"), [("GET", None), ("PUT", b"data")])
def test_the_signature_is_the_one_that_botocore_gives(token, method, body):
    credentials, host, path = Credentials("key", "secret", token), "bucket.s3.example:9000", "/a%20b/c%3A~.json"
    ours = dict(signed(method, host, path, body, "eu-west-1", credentials))
    signature = ours.pop("authorization").rpartition("Signature=")[2]
    request = AWSRequest(method, f"https://{host}{path}", ours, body)
    request.context["timestamp"] = ours["x-amz-date"]
    signer = S3SigV4Auth(credentials, "s3", "eu-west-1")
    assert signature == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)


def test_after_one_request_through_boto3_the_others_go_directly(store):
    assert store.read("a/0") is None
    assert (store.create("a/+:=", b"x"), store.create("a/+:=", b"y")) == (True, False)
    assert (store.read("a/+:="), store.read("a/2")) == (b"x", None)
    assert store.through_boto3 == ["GetObject"]
    assert list(store.keys("a/")) == ["a/+:="]


@pytest.mark.parametrize("fault", ["down", "throttle", "lose_reply"])
def test_a_direct_write_that_fails_is_retried_by_boto3(store, link, fault):
    store.read("a/0")
    faults = [fault, fault]
    link.fault = lambda *_: faults.pop() if faults else None
    assert create_once(store, "a/1", b"mine")
    assert (faults, store.read("a/1")) == ([], b"mine")
    assert "PutObject" in store.through_boto3


def test_direct_requests_use_credentials_that_have_been_refreshed(store):
    store.read("a/0")
    fresh = {
        "access_key": DUMMY_AWS["AWS_ACCESS_KEY_ID"],
        "secret_key": DUMMY_AWS["AWS_SECRET_ACCESS_KEY"],
        "token": "",
    }
    later = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    store._route._credentials = RefreshableCredentials(
        "old", "old", None, datetime.now(UTC), lambda: {**fresh, "expiry_time": later}, "test"
    )
    assert store.create("a/1", b"x")
    assert store.through_boto3 == ["GetObject"]
