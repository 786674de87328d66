"""A real control plane on loopback: etcd, the API server, and the controllers that make pods."""

import json
import secrets
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import urllib3
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.project.helm.chart import helm
from tests.support.servers import Server, free_port, program

_CONTROLLERS = "deployment,replicaset,statefulset,job,garbagecollector,serviceaccount,disruption"


class Etcd(Server):
    def command(self):
        clients, peers = f"http://127.0.0.1:{self.port}", f"http://127.0.0.1:{free_port()}"
        urls = {"listen-client": clients, "advertise-client": clients, "listen-peer": peers}
        options = [f"--{name}-urls={url}" for name, url in {**urls, "initial-advertise-peer": peers}.items()]
        return [program("etcd"), "--data-dir=data", f"--initial-cluster=default={peers}", *options]

    def answers(self):
        return _answers(lambda: urllib3.request("GET", f"http://127.0.0.1:{self.port}/health", retries=False))


class ApiServer(Server):
    def __init__(self, folder, etcd):
        super().__init__(folder)
        self.url, self.kubeconfig = f"https://127.0.0.1:{self.port}", folder / "kubeconfig"
        self._etcd, self._token, self._certificate = etcd, secrets.token_hex(16), folder / "certs/apiserver.crt"
        self._pool = None
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens.csv").write_text(f"{self._token},test,test,system:masters\n")
        config = {
            "clusters": [
                {"name": "t", "cluster": {"server": self.url, "certificate-authority": "certs/apiserver.crt"}}
            ],
            "users": [{"name": "t", "user": {"token": self._token}}],
            "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}],
        }
        self.kubeconfig.write_text(json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "t", **config}))
        self.kubeconfig.chmod(0o600)

    def command(self):
        return [
            program("kube-apiserver"),
            f"--etcd-servers=http://127.0.0.1:{self._etcd.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.96.0.0/24",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
        ]

    def answers(self):
        return self._certificate.exists() and _answers(lambda: self.request("GET", "/readyz"))

    def request(self, method, path, body=None):
        self._pool = self._pool or urllib3.PoolManager(ssl_context=ssl.create_default_context(cafile=self._certificate))
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": f"application/{kind}"}
        return self._pool.request(method, self.url + path, json=body, headers=headers, retries=False, timeout=45)


class Namespace:
    """A Kubernetes namespace that admits only pods that meet the restricted security level."""

    def __init__(self, api, name):
        self.api, self.name = api, name
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        assert api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}}).status == 201

    def request(self, method, path, body=None, group=""):
        return self.api.request(
            method, f"/{f'apis/{group}' if group else 'api/v1'}/namespaces/{self.name}/{path}", body
        )

    def call(self, *arguments, **choices):
        response = self.request(*arguments, **choices)
        assert response.status < 300, response.data
        return response.json()

    def all(self, plural, group=""):
        return {each["metadata"]["name"]: each for each in self.call("GET", plural, group=group)["items"]}

    def find(self, kind, name):
        return self.call("GET", f"{kind.lower()}s/{name}")

    def helm(self, *arguments, **choices):
        done = helm(*arguments, "--namespace", self.name, kubeconfig=self.api.kubeconfig, **choices)
        assert "PodSecurity" not in done.stderr
        assert "unknown field" not in done.stderr
        return done


@contextmanager
def control_plane(folder):
    with ExitStack() as stack:
        etcd = stack.enter_context(Etcd(folder / "etcd"))
        api = stack.enter_context(ApiServer(folder / "api", etcd))
        options = [f"--kubeconfig={api.kubeconfig}", f"--controllers={_CONTROLLERS}", "--leader-elect=false"]
        log = stack.enter_context((folder / "controllers.log").open("wb"))
        controllers = stack.enter_context(
            subprocess.Popen([program("kube-controller-manager"), *options, "--secure-port=0"], stdout=log, stderr=log)
        )
        stack.callback(controllers.kill)
        yield api


def _answers(ask):
    try:
        return ask().status == 200
    except (urllib3.exceptions.HTTPError, ssl.SSLError):
        return False
