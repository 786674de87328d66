"""An agent that runs a program: a list of kinds of operation. Each call of a step returns a unique value."""

from layby import Retry, Step, StepFailed, current_step
from layby.workers.definitions.agent import Definition

LANE = "main"
KINDS = ["step", "caught", "flaky", "fatal", "once", "lease", "yield", "sleep", "signal", "child", "map"]
SLEEP = 60
_CHILD = ["step"]
_ITEMS = 3


def run_program(ctx, program):
    interpreter = _Interpreter(ctx)
    return [interpreter.play(kind, f"{place}-{kind}") for place, kind in enumerate(program)]


AGENT = Definition(run_program, "run_program", LANE, "")


def expected(judge, run, program):
    """The result of a run: the one value that each of its steps ever gave to the agent."""

    def result(kind, label):
        if kind == "map":
            return [judge.seen[run, f"{label}-{item}"] for item in range(_ITEMS)]
        if kind == "child":
            return expected(judge, judge.seen[run, label].split()[-1], _CHILD)
        return None if kind in ("lease", "yield", "sleep") else judge.seen[run, label]

    return [result(kind, f"{place}-{kind}") for place, kind in enumerate(program)]


class _Interpreter:
    def __init__(self, ctx):
        self._ctx, self._run = ctx, ctx.run_id
        self._process = ctx._do.execution.env.deployment
        self._judge = self._process.judge
        self._leases = []

    def play(self, kind, label):
        ctx = self._ctx
        if kind in ("yield", "sleep"):
            return ctx.sleep(SLEEP if kind == "sleep" else 0)
        if kind == "lease":
            return self._lease(label)
        if kind == "signal":
            return self._got(label, f"{self._run} {label} {ctx.wait_for('go')}")
        if kind == "child":
            child = ctx.spawn(AGENT, _CHILD)
            self._got(label, f"{self._run} {label} {child.id}")
            return ctx.join(child)
        if kind == "map":
            labels = [f"{label}-{item}" for item in range(_ITEMS)]
            values = ctx.map("item", lambda item: self._call(item, kind), labels, concurrency=2)
            return [self._got(*pair) for pair in zip(labels, values, strict=True)]
        # Steps of one kind share a name and have no arguments, so only their order tells them apart.
        step = Step(kind, once=kind == "once", retry=Retry(attempts=2, backoff=0) if kind == "flaky" else None)
        try:
            return self._got(label, ctx.step(step, lambda: self._call(label, kind)))
        except StepFailed as failure:
            if kind != "caught":
                raise
            return self._got(label, failure.message)

    def _got(self, label, value):
        self._process.act(lambda: self._judge.handed(self._run, label, value))
        return value

    def _call(self, label, kind):
        process, judge, step = self._process, self._judge, current_step()
        process.act(lambda: judge.began(process, step, label, kind, self._leases), "step")
        process.act(lambda: judge.ended(process, self._run, label))
        value = f"{self._run} {label} {process}"
        fixed = (self._run, label) in judge.fixed
        if kind == "caught" or (kind == "flaky" and step.attempt == 1) or (kind == "fatal" and not fixed):
            raise ValueError(value)
        return value

    def _lease(self, label):
        process, judge = self._process, self._judge

        def acquire():
            value = f"{self._run} {label} {process}"
            judge.good_leases.add(value)
            judge.checked.add((process, label))
            return value

        def check(value):
            if value in judge.good_leases:
                judge.checked.add((process, label))
            return value in judge.good_leases

        self._ctx.lease(
            label,
            lambda: process.act(acquire, "acquire"),
            ttl=10**6,
            check=lambda value: process.act(lambda: check(value)),
            release=lambda value: process.act(lambda: judge.good_leases.discard(value), "release"),
            on_expiry="reacquire",
        )
        self._leases.append(label)
