import base64
import datetime
import ipaddress
import secrets

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from layby import RunBlocked, RunFailed
from tests.support.fleet import CELERY, Fleet, reaches
from tests.support.proxy import Proxy
from tests.support.servers import BUCKET, DUMMY_AWS, RedisServer, free_port
from tests.support.waiting import until

OLD_KEY, NEW_KEY = (base64.b64encode(bytes([number]) * 32).decode() for number in (1, 2))


def stored(fleet):
    store = fleet.deployment().store
    return {
        key: store.read(key)
        for folder in ("runs/", "journals/", "inboxes/", "control/", "catalog/")
        for key in store.keys(folder)
    }


def everything_kept(fleet):
    """The store, the logs, and every write that the coordinator and the broker have seen."""
    files = [*fleet.folder.glob("home/*.db*"), *fleet.folder.glob("redis/appendonlydir/*"), *fleet.folder.glob("*.log")]
    return b"".join([*stored(fleet).values(), *(file.read_bytes() for file in files)])


def record_redis_writes(fleet):
    if fleet.redis:
        client = fleet.redis.client()
        client.config_set("appendonly", "yes", "appendfsync", "always")
        until(lambda: not client.info("persistence")["aof_rewrite_in_progress"])


@pytest.mark.parametrize("encrypted", [True, False])
def test_with_keys_private_text_is_readable_nowhere_and_without_them_in_no_log(fleet, monkeypatch, encrypted):
    monkeypatch.setenv("LAYBY_ENCRYPTION_KEYS", OLD_KEY if encrypted else "")
    record_redis_writes(fleet)
    agents, text = fleet.load("tests.support.agents.private"), secrets.token_hex(12)
    fleet.start_worker(
        command=[*CELERY, "-A", "tests.support.agents.private:celery", "worker", "-l", "debug", "--without-mingle"]
    )
    run, failing = agents.confide.start(text), agents.confide.start(text, fail=True)
    reaches(run, "waiting")
    run.signal("answer", text)
    assert run.result(timeout=45) == [text] * 4
    with pytest.raises(RunFailed, match=text):
        failing.result(timeout=45)

    kept = everything_kept(fleet)
    assert run.id.encode() in kept
    assert (text.encode() not in kept) == encrypted
    assert not any(text in worker.log() for worker in fleet.workers)
    assert OLD_KEY.encode() not in kept
    assert DUMMY_AWS["AWS_SECRET_ACCESS_KEY"].encode() not in kept


def test_a_wrong_key_blocks_and_destroys_nothing_and_a_rotated_one_keeps_reading(embedded, monkeypatch):
    monkeypatch.setenv("LAYBY_ENCRYPTION_KEYS", OLD_KEY)
    agents = embedded.load("tests.support.agents.private")
    worker = embedded.start_worker()
    run = agents.confide.start("text")
    reaches(run, "waiting")
    worker.kill()
    run.signal("answer", "yes")
    before = stored(embedded)

    worker = embedded.start_worker(env={"LAYBY_ENCRYPTION_KEYS": NEW_KEY})
    with pytest.raises(RunBlocked, match="not in LAYBY_ENCRYPTION_KEYS"):
        run.result(timeout=45)
    assert stored(embedded) == before
    worker.kill()

    monkeypatch.setenv("LAYBY_ENCRYPTION_KEYS", f"{NEW_KEY},{OLD_KEY}")
    embedded.start_worker()
    embedded.cli("retry", run.id)
    reaches(run, "completed")
    assert embedded.json("show", run.id)["result"] == ["text", "yes", "text", "text"]
    assert embedded.ledger.repeated() == []
    assert (
        "not in LAYBY_ENC" in embedded.cli("show", run.id, env={"LAYBY_ENCRYPTION_KEYS": OLD_KEY}, exit_code=1).stderr
    )


def test_a_value_of_64_mib_is_compressed_survives_a_pause_and_never_passes_through_redis(networked):
    agents, ledger = networked.load("tests.support.agents.private"), networked.ledger
    networked.start_worker(env={"LAYBY_WORKER_TIMEOUT": "60"})
    data = secrets.token_hex(512) * 2**16
    ledger.hold("first")
    run = agents.bulky.start(data)
    until(ledger.in_flight)
    agents.app.lane("review").pause()
    ledger.release("first")
    reaches(run, "paused")
    agents.app.lane("review").resume()
    same = run.result(timeout=90) == data
    assert same
    assert sum(map(len, stored(networked).values())) < len(data) / 4
    assert networked.redis.client().info("stats")["total_net_input_bytes"] < len(data) / 8


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate for loopback, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "layby-test")])
    signed = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - datetime.timedelta(1), now + datetime.timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "public.crt").write_bytes(signed.public_bytes(pem))
    (tmp_path / "private.key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    return tmp_path / "public.crt", tmp_path / "private.key"


def test_tls_and_passwords_work_for_redis_and_s3_and_an_untrusted_certificate_is_refused(
    tmp_path, monkeypatch, s3, certificate
):
    (public, private), port = map(str, certificate), free_port()
    secure = ["--tls-port", str(port), "--tls-cert-file", public, "--tls-key-file", private, "--tls-auth-clients", "no"]
    with (
        RedisServer(tmp_path / "redis", "--requirepass", "p@ss/word", *secure) as server,
        Proxy(s3.port, certificate) as front,
    ):
        address = f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/0"
        monkeypatch.setenv("LAYBY_BROKER_URL", f"{address}?ssl_cert_reqs=required&ssl_ca_certs={public}")
        monkeypatch.setenv("LAYBY_STORE_URL", f"s3://{BUCKET}/{secrets.token_hex(6)}")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{front.port}")
        monkeypatch.setenv("AWS_CA_BUNDLE", public)
        fleet = Fleet(tmp_path, server, s3)
        try:
            agents = fleet.load("tests.support.agents.chains")
            worker = fleet.start_worker()
            assert agents.review.start().result(timeout=45) == 3
            until(lambda: "ready." in worker.log())
            said = fleet.cli("doctor").stdout + worker.log()
            said += fleet.cli("status", env={"LAYBY_BROKER_URL": address}, exit_code=1).stderr
            assert "certificate verify failed" in said
            monkeypatch.delenv("AWS_CA_BUNDLE")
            assert "SSL" in fleet.cli("doctor", exit_code=1).stdout
            assert "p@ss" not in said
            assert "p%40ss" not in said
        finally:
            fleet.close()
