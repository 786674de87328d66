"""A coordinator that may have lost data starts a new generation. One that cannot be reached raises `Unavailable`."""

import shutil

import pytest

from layby.broker_config.coordinator.data import Change, RunCounts, Verdict
from layby.broker_config.coordinator.redis.coordinator import RedisCoordinator
from layby.broker_config.coordinator.sqlite import coordinator
from layby.broker_config.coordinator.sqlite.coordinator import SqliteCoordinator
from layby.errors import BadInput, Unavailable
from tests.broker_config.coordinator.shorthand import add, claim, hold, made_ready, row
from tests.support.servers import RedisServer, free_port
from tests.support.waiting import until


def at_work(coordinator):
    add(made_ready(coordinator), row("run", rank=1), row("next", rank=2))
    claim(coordinator, 1)
    coordinator.remind(["look"])
    assert coordinator.lock("upkeep", "w", 600)
    assert coordinator.gate("run", "t.run", 0, "", "step") == (Verdict.OPEN, 0)
    return coordinator.snapshot().generation


def assert_starts_afresh(coordinator, connect, old):
    assert coordinator.gate("run", "t.run", 0, "", "step") == (Verdict.REBUILDING, 0)
    snapshot = coordinator.snapshot()
    assert snapshot.generation != old and snapshot.published == {}
    assert not coordinator.publish(old, "ready", 0, "")
    assert coordinator.swap([Change("run", "", row("run"))], old) == [False]
    assert (coordinator.get(["run"]), coordinator.run_counts()) == ([None], RunCounts())
    assert coordinator.members() == coordinator.reminders(9) == []
    assert coordinator.lock("upkeep", "v", 600)
    made_ready(coordinator)
    newcomer = connect().snapshot()
    assert (newcomer.generation, newcomer.ready) == (snapshot.generation, True)


@pytest.mark.parametrize("saved", [False, True], ids=["empty", "with older data"])
def test_a_restarted_redis_starts_a_new_generation(redis_server, saved):
    coordinator = RedisCoordinator(redis_server.url)
    old = at_work(coordinator)
    if saved:
        redis_server.client().save()
    hold(coordinator, 1, "a")
    redis_server.kill()
    with pytest.raises(Unavailable, match=f"Cannot reach Redis at {redis_server.url}"):
        coordinator.snapshot()
    assert coordinator.failures == 1
    client = redis_server.start().client()
    assert bool(client.keys(f"*{old}*")) == saved
    assert_starts_afresh(coordinator, lambda: RedisCoordinator(redis_server.url), old)
    until(lambda: coordinator.reminders(1) == client.keys(f"*{old}*"), "the old generation to be freed")


def test_a_restart_between_two_calls_is_noticed_too(redis_server):
    coordinator = RedisCoordinator(redis_server.url)
    old = at_work(coordinator)
    redis_server.client().save()
    redis_server.kill()
    redis_server.start()
    assert_starts_afresh(coordinator, lambda: RedisCoordinator(redis_server.url), old)


def test_a_flushed_redis_starts_a_new_generation(redis_server):
    coordinator = RedisCoordinator(redis_server.url)
    old = at_work(coordinator)
    redis_server.client().flushall()
    assert_starts_afresh(coordinator, lambda: RedisCoordinator(redis_server.url), old)


def test_lost_connections_and_scripts_lose_no_state(redis_server):
    coordinator = RedisCoordinator(redis_server.url)
    old = at_work(coordinator)
    redis_server.client().script_flush()
    redis_server.client().client_kill_filter(_type="normal")
    assert coordinator.snapshot().generation == old
    assert coordinator.gate("run", "t.run", 0, "", "step") == (Verdict.OPEN, 0)


def test_namespaces_on_one_redis_share_nothing(redis_server):
    at_work(RedisCoordinator(redis_server.url, "one"))
    assert all(key.startswith(b"one:") for key in redis_server.client().scan_iter())
    for namespace in ["", "two", "one:layby"]:
        other = RedisCoordinator(redis_server.url, namespace)
        assert (other.snapshot().ready, other.get(["run"]), other.members()) == (False, [None], [])
        hold(other, 1, "a")
    assert RedisCoordinator(redis_server.url, "one").gate("run", "t.run", 0, "", "")[0] == Verdict.OPEN


def test_a_password_works_and_is_in_no_message(tmp_path):
    with RedisServer(tmp_path, "--requirepass", "hunter2/@") as server:
        here, nowhere = f"127.0.0.1:{server.port}", f"127.0.0.1:{free_port()}"
        assert RedisCoordinator(f"redis://:hunter2%2F%40@{here}").snapshot().generation
        for url, said in [
            (f"redis://:hunter2@{here}", f"{here} refused"),
            (f"redis://{here}?password=hunter2", f"{here} refused"),
            (f"redis://{here}", f"{here} refused"),
            (f"redis://:hunter2%2F%40@{here}/99", f"{here}/99 refused"),
            (f"redis://me:hunter2@{nowhere}", f"Cannot reach Redis at redis://{nowhere}"),
            (f"redis://:hunter2@{here}?socket_timeout=hunter2", "option that is not valid"),
            (f"redis://:hunter2@{here}?unheard_of=hunter2", "option that is not valid"),
        ]:
            with pytest.raises(BadInput if "option" in said else Unavailable, match=said) as problem:
                RedisCoordinator(url).snapshot()
            assert "hunter2" not in str(problem.value)


def test_a_deleted_home_starts_a_new_generation(tmp_path):
    path = tmp_path / "home/coordinator.db"
    coordinator = SqliteCoordinator(path)
    old = at_work(coordinator)
    shutil.rmtree(path.parent)
    assert_starts_afresh(coordinator, lambda: SqliteCoordinator(path), old)


def test_a_reboot_starts_a_new_generation(tmp_path, monkeypatch):
    path = tmp_path / "coordinator.db"
    old = at_work(SqliteCoordinator(path))
    monkeypatch.setattr(coordinator, "_boot_id", lambda: "the next boot")
    assert_starts_afresh(SqliteCoordinator(path), lambda: SqliteCoordinator(path), old)


def test_a_damaged_file_is_named_with_a_way_out_that_works(tmp_path):
    path = tmp_path / "coordinator.db"
    path.write_bytes(b"not a database" * 100)
    coordinator = SqliteCoordinator(path)
    with pytest.raises(Unavailable, match=f"{path} is damaged.*delete it"):
        coordinator.snapshot()
    assert coordinator.failures == 1
    path.unlink()
    assert not coordinator.snapshot().ready


def test_an_unusable_home_is_not_taken_for_a_full_disk(tmp_path):
    (tmp_path / "full").touch()
    with pytest.raises(Unavailable, match="Cannot use"):
        SqliteCoordinator(tmp_path / "full/coordinator.db").snapshot()
