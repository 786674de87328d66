"""Stands in for the scheduler and the kubelet: runs a namespace's pods as local processes, and reports on them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tests.project.helm.chart import COMPONENT
from tests.project.helm.containers import Network, Pod


class Node:
    def __init__(self, namespace, folder):
        self.network = Network()
        self.started = []
        """Every process so far, each with its pod's `component`."""
        self._namespace, self._folder = namespace, folder
        self._pods, self._reported, self._over = {}, {}, threading.Event()

    def __enter__(self):
        self._loop = ThreadPoolExecutor(1).submit(self._reconcile_until_stopped)
        return self

    def __exit__(self, *_):
        self._over.set()
        try:
            self._loop.result()
        finally:
            for pod in self.started:
                pod.kill()
                print(f"----- {pod.name}, exit code {pod.process.returncode} -----\n{pod.log()[-2000:]}")

    def of(self, component):
        return [pod for pod in self.started if pod.component == component]

    def alive(self, component):
        return [pod for pod in self.of(component) if pod.process.poll() is None]

    def _reconcile_until_stopped(self):
        while not self._over.wait(0.2):
            for name, pod in self._namespace.all("pods").items():
                self._reconcile(name, pod["metadata"], pod["spec"])

    def _reconcile(self, name, metadata, spec):
        uid, leaving = metadata["uid"], "deletionTimestamp" in metadata
        if uid not in self._pods:
            binding = {"metadata": {"name": name}, "target": {"name": "local"}}
            if not leaving and self._namespace.request("POST", f"pods/{name}/binding", binding).status == 201:
                self._start(name, metadata, spec)
            return
        pod = self._pods[uid]
        if (code := pod.process.poll()) is None:
            if leaving and not pod.told_to_stop:
                pod.told_to_stop = True
                pod.process.terminate()
            elif uid not in self._reported and pod.passes("startupProbe") and pod.passes("readinessProbe"):
                self._report(name, uid, "Running")
        elif leaving or spec["restartPolicy"] == "Never":
            self._report(name, uid, "Failed" if code else "Succeeded")
            if leaving:
                self._namespace.request(
                    "DELETE", f"pods/{name}", {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                )
        else:
            self._start(name, metadata, spec)

    def _start(self, name, metadata, spec):
        # A StatefulSet's only pod answers to the name of its Service.
        host = spec.get("subdomain", name)
        pod = Pod(host, spec, self._namespace.find, self._folder / metadata["uid"], self.network)
        pod.component, pod.told_to_stop = metadata["labels"][COMPONENT], False
        self._pods[metadata["uid"]] = pod
        self.started.append(pod)

    def _report(self, name, uid, phase):
        if self._reported.get(uid) != phase:
            self._reported[uid] = phase
            now = datetime.now(UTC).strftime("%FT%TZ")
            ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": now}
            self._namespace.request("PATCH", f"pods/{name}/status", {"status": {"phase": phase, "conditions": [ready]}})
