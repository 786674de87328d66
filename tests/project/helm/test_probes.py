"""A worker's probes, as the chart renders them."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.project.helm.chart import pod_of, render
from tests.project.helm.containers import Network, Pod
from tests.support.proxy import Proxy
from tests.support.waiting import until

# A healthy worker touches its liveness file at least every 1.5 s.
STALE_SECONDS = 3


@pytest.fixture
def links(networked):
    with Proxy(networked.redis.port) as redis, Proxy(networked.s3.port) as store:
        yield redis, store


@pytest.fixture
def start(networked, links, tmp_path):
    def start(module, pool):
        objects = render(
            {
                "module": module,
                "broker": {"url": f"redis://127.0.0.1:{links[0].port}/0"},
                "store": {"url": os.environ["LAYBY_STORE_URL"], "endpoint": f"http://127.0.0.1:{links[1].port}"},
                "settings": {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")},
                "workerDefaults": {"pool": pool, "concurrency": 1},
            }
        )
        spec = pod_of(objects["Deployment", "shop-layby-worker-all"])["spec"]
        pod = Pod("worker", spec, lambda *wanted: objects[wanted], tmp_path / "pod", Network())
        networked.workers.append(pod)
        return pod

    return start


def let_an_hour_pass(pod):
    then = time.time() - 3600
    os.utime(Path(pod.env["LAYBY_LIVENESS_FILE"]), (then, then))


def keeps_passing(pod, times=2):
    for _ in range(times):
        let_an_hour_pass(pod)
        until(lambda: pod.passes("livenessProbe"))


def goes_stale(pod):
    file = Path(pod.env["LAYBY_LIVENESS_FILE"])
    until(lambda: time.time() - file.stat().st_mtime > STALE_SECONDS)
    let_an_hour_pass(pod)
    assert not pod.passes("livenessProbe")


def test_the_probe_passes_through_a_long_step_a_drain_outages_and_a_shutdown(networked, links, start):
    agents, ledger, (redis, store) = networked.load("tests.support.agents.chains"), networked.ledger, links
    redis.stall()
    pod = start("tests.support.agents.chains", "threads")
    assert not pod.passes("startupProbe")
    redis.mend()
    until(lambda: pod.passes("startupProbe"))
    ledger.hold("review1")
    run = agents.review.start()
    until(lambda: ledger.events("begin", label="review1"))

    for lane in ("review", "ingest"):
        agents.app.lane(lane).pause()
    keeps_passing(pod)
    store.stall()
    keeps_passing(pod)
    store.mend()
    redis.cut()
    keeps_passing(pod)
    redis.mend()
    pod.process.terminate()
    keeps_passing(pod, times=3)

    ledger.release("review1")
    assert pod.process.wait(45) == 0
    assert (run.status().state, ledger.repeated()) == ("paused", [])


def test_the_probe_fails_for_each_stuck_loop_and_a_frozen_process_but_not_while_redis_hangs(networked, links, start):
    ledger, pod = networked.ledger, start("tests.support.agents.sticking", "prefork")
    until(lambda: pod.passes("startupProbe"))
    networked.cli("pause", "--all")

    for loop in ("heartbeat", "dispatcher", "celery"):
        keeps_passing(pod, times=1)
        ledger.hold(loop)
        until(lambda: ledger.events("stuck", loop=loop))  # noqa: B023
        goes_stale(pod)
        if loop != "celery":
            ledger.release(loop)
    # Celery is still stuck, as it would be in a call to a Redis that has gone silent.
    links[0].stall()
    keeps_passing(pod, times=1)
    pod.signal_group(signal.SIGSTOP)
    goes_stale(pod)


def test_a_worker_that_cannot_write_the_file_does_not_start(embedded, tmp_path):
    env = {"LAYBY_LIVENESS_FILE": str(tmp_path / "no-folder" / "alive")}
    assert (
        "LAYBY_LIVENESS_FILE names"
        in embedded.cli("worker", "tests.support.agents.chains", env=env, exit_code=2).stderr
    )
