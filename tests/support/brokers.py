"""The brokers that a networked fleet can have. TEST_BROKER chooses one; tests/system/servers tries each."""

import base64
import json
import secrets
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

import psutil
import redis

from tests.support.servers import RedisServer, Server, free_port, program
from tests.support.waiting import until

PASSWORD = "hunter2"


class OneRedis:
    """One Redis server that is both the broker and the coordinator."""

    def __init__(self, server):
        self.redis = server
        self.settings = {"LAYBY_BROKER_URL": server.url}

    def drop_connections(self):
        with self.redis.client() as client:
            for kind in ("pubsub", "normal"):
                client.client_kill_filter(_type=kind)


class ValkeyServer(RedisServer):
    def command(self):
        return [program("valkey-server"), *super().command()[1:]]


class SentinelServer(RedisServer):
    def __init__(self, folder):
        super().__init__(folder)
        self.id = secrets.token_hex(20)

    def command(self):
        return [program("redis-server"), "sentinel.conf", "--sentinel"]

    def client(self):
        return redis.Redis("127.0.0.1", self.port, password=PASSWORD, socket_timeout=10, retry=None, protocol=2)


class Sentinels(OneRedis, ExitStack):
    """A master, a replica and three Sentinels. No failover happens until a test asks for one."""

    def __init__(self, folder, *master_options):
        ExitStack.__init__(self)
        self.redis = RedisServer(folder / "master", "--repl-diskless-sync-delay", "0", *master_options)
        self.replica = RedisServer(folder / "replica", "--replicaof", "127.0.0.1", str(self.redis.port))
        self.sentinels = [SentinelServer(folder / f"sentinel{number}") for number in range(3)]
        addresses = ";".join(f"sentinel://127.0.0.1:{each.port}" for each in self.sentinels)
        self.url = f"{addresses}/0?master_name=main&sentinel_password={PASSWORD}"
        self.settings = {"LAYBY_BROKER_URL": self.url}

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.redis)
            stack.enter_context(self.replica)
            until(lambda: self.replica.client().info("replication")["master_link_status"] == "up")
            for sentinel in self.sentinels:
                (sentinel.folder / "sentinel.conf").write_text(self._configuration(sentinel))
                stack.enter_context(sentinel)
            self.push(stack.pop_all())
        return self

    def promote_replica(self):
        """Ask the Sentinels for a failover while the master is still alive."""

        def accepted():
            with suppress(redis.ResponseError):
                return self.sentinels[0].client().execute_command("SENTINEL", "FAILOVER", "main")

        until(accepted, "a Sentinel to accept the failover")
        self._await_new_master()

    def kill_master(self):
        self.redis.kill()
        # Only the first Sentinel can reach its quorum and start an election. A split vote would take minutes to repeat.
        for sentinel, quorum in zip(self.sentinels, (2, 9, 9), strict=True):
            sentinel.client().execute_command("SENTINEL", "SET", "main", "quorum", quorum)
            sentinel.client().execute_command("SENTINEL", "SET", "main", "down-after-milliseconds", 1500)
        self._await_new_master()
        for sentinel in self.sentinels:
            sentinel.client().execute_command("SENTINEL", "SET", "main", "down-after-milliseconds", 60000)

    def _await_new_master(self):
        clients = [each.client() for each in self.sentinels]
        until(lambda: all(each.sentinel_master("main")["port"] == self.replica.port for each in clients), "a failover")

    def _configuration(self, sentinel):
        others = [each for each in self.sentinels if each is not sentinel]
        lines = [
            *["bind 127.0.0.1", f"port {sentinel.port}", f"requirepass {PASSWORD}", f"sentinel myid {sentinel.id}"],
            f"sentinel monitor main 127.0.0.1 {self.redis.port} 2",
            "sentinel down-after-milliseconds main 60000",
            f"sentinel known-replica main 127.0.0.1 {self.replica.port}",
            *(f"sentinel known-sentinel main 127.0.0.1 {each.port} {each.id}" for each in others),
        ]
        return "\n".join(lines) + "\n"


class RabbitServer(Server):
    """RabbitMQ is slow to boot, so tests share one server, each with a virtual host of its own."""

    def __init__(self, folder):
        super().__init__(folder)
        self._management, self._epmd_port, self._distribution = free_port(), free_port(), free_port()
        (folder / "enabled_plugins").write_text("[rabbitmq_management].\n")
        # By default RabbitMQ looks for overdue acknowledgements once a minute.
        (folder / "advanced.config").write_text("[{rabbit, [{channel_tick_interval, 250}]}].\n")
        (folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            f"management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = {self._management}\n"
        )

    def start(self):
        # Otherwise Erlang starts its own port mapper, which listens on every interface and outlives the server.
        command = [program("epmd"), "-address", "127.0.0.1", "-port", str(self._epmd_port)]
        self._epmd = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            return super().start()
        except BaseException:
            self.kill()
            raise

    def kill(self):
        with suppress(psutil.Error, AttributeError):
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
        self._epmd.kill()
        self._epmd.wait()
        if self.process:
            super().kill()

    def command(self):
        return [program("rabbitmq-server")]

    def environment(self):
        files = {
            "CONFIG_FILE": "rabbitmq.conf",
            "ADVANCED_CONFIG_FILE": "advanced.config",
            "ENABLED_PLUGINS_FILE": "enabled_plugins",
            "MNESIA_BASE": "data",
            "LOG_BASE": "logs",
        }
        return {
            **{f"RABBITMQ_{name}": str(self.folder / file) for name, file in files.items()},
            "HOME": str(self.folder),
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(self._distribution),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none",
        }

    def answers(self):
        try:
            return self.ask("GET", f"health/checks/port-listener/{self.port}")
        except OSError:
            return False

    def ask(self, method, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self._management}/api/{path}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}", "Content-Type": "application/json"},
            method=method,
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as reply:
            return json.loads(reply.read() or "null")


class RabbitBesideRedis:
    def __init__(self, rabbit, coordinator):
        self.rabbit, self.redis, self.vhost = rabbit, coordinator, secrets.token_hex(4)
        rabbit.ask("PUT", f"vhosts/{self.vhost}", {})
        url = f"amqp://guest:guest@127.0.0.1:{rabbit.port}/{self.vhost}"
        self.settings = {"LAYBY_BROKER_URL": url, "LAYBY_COORDINATOR_URL": coordinator.url}

    def drop_connections(self):
        self.rabbit.ask("DELETE", "connections/username/guest")
