"""Compares what the steps did with the guarantees, and collects a message for each violation.

A message starts with the guarantee that was broken: 1, no step is admitted during a pause; 2, a paused lane has no step
in flight; 3, a finished step is not repeated; 4, a call gets its own result; 5, a run has one writer; 6, no hold or run
is lost; 7, leases are checked before any step.
"""

import json
from collections import Counter, defaultdict


class Judge:
    def __init__(self):
        self.broken = []
        self.paused = False
        """A pause has returned, and no resume can have followed it."""
        self.cancelled = set()
        self.suspected = set()
        """Workers that somebody has begun to declare lost. Their steps in flight may repeat."""
        self.lost = set()
        self.writers = set()
        self.in_flight = set()
        self.reruns = Counter()
        self.retries = Counter()
        self.fixed = set()
        self.seen = {}
        """By run and label, the result that the agent was handed."""
        self.calls = defaultdict(list)
        self.good_leases = set()
        self.checked = set()
        self._keys = {}
        self._stored = set()
        self._admissions = {}

    def require(self, holds, complaint):
        if not holds:
            self.broken.append(complaint)

    def admitted(self, process, steps):
        """Remember the state at admission. A buffered run's commit admits the following step under the id "next"."""
        self._admissions.pop((process, "next"), None)
        for step in steps:
            self._admissions[process, step] = self._now(process)

    def wrote(self, process, key, data):
        self.require(process.name not in self.lost, f"5: {process} was lost, and then wrote {key}")
        self.writers.add(process.name)
        for record in json.loads(data)["body"]["records"]:
            if record["type"] == "step" and "failure" not in record:
                self._stored.add(record["step"])

    def began(self, process, step, label, kind, leases):
        run, key = step.run_id, step.idempotency_key
        name, step_id = (run, label), key.partition("-")[2]
        # A step may begin long after it was admitted. If it never was, the present state is used.
        admission = self._admissions.pop((process, step_id), None) or self._admissions.pop((process, "next"), None)
        paused, lost, cancelled, stored, seen = admission or self._now(process)
        self.require(not paused, f"1: {name} was admitted during a pause")
        self.require(not lost, f"5: {process} was lost, and then admitted to {name}")
        self.require(run not in cancelled, f"cancel: {name} was admitted after its run was cancelled")
        self.require(step_id not in stored and name not in seen, f"3: {name} ran again after its checkpoint")
        self.require(self._keys.setdefault(name, key) == key, f"3: {name} changed its idempotency key")
        self.require(self._keys.setdefault(key, name) == name, f"3: {name} has another step's idempotency key")
        unchecked = [lease for lease in leases if (process, lease) not in self.checked]
        self.require(not unchecked, f"7: {name} began before its leases {unchecked} were checked")

        self.calls[name].append((process.name, step.attempt))
        unexcused = [who for who, attempt in self.calls[name] if attempt == step.attempt and who not in self.suspected]
        # A delayed `retry` applies to whichever step has failed by then, so retries are counted for the whole run.
        asked_for = self.retries[run] if kind == "fatal" else self.reruns[name]
        self.require(len(unexcused) <= 1 + asked_for, f"3: {name} repeated, though no owner was lost")
        if kind == "once":
            self.require(len(self.calls[name]) <= 1 + self.reruns[name], f"once: {name} ran twice unasked")
        self.in_flight.add((process.name, name))

    def ended(self, process, run, label):
        self.in_flight.discard((process.name, (run, label)))

    def handed(self, run, label, value):
        name = (run, label)
        self.require(value.startswith(f"{run} {label} "), f"4: {name} was handed {value!r}")
        self.require(self.seen.setdefault(name, value) == value, f"4: {name} had two results")

    def reported_paused(self):
        in_flight = [name for who, name in self.in_flight if who not in self.suspected]
        self.require(not in_flight, f"2: the lane was called paused with {in_flight} in flight")

    def _now(self, process):
        return self.paused, process.name in self.lost, set(self.cancelled), set(self._stored), set(self.seen)
