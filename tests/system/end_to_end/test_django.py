"""Django can be configured only once in a process, so these tests leave importing it to workers and scripts."""

import sys

from tests.support.waiting import until

SITE = "tests.support.agents.django_site"


def result_of(fleet, agent, given="{}"):
    return fleet.json("start", agent, "--input", given, "--wait")["runs"][0]["result"]


def test_no_kind_of_step_gets_a_dropped_connection_or_leaves_one_open(embedded, pool):
    embedded.start_worker("--concurrency", "1", module=SITE, pool=pool)

    for drop in ("true", "true", "false"):
        for agent in ("blocking", "awaiting"):
            assert result_of(embedded, agent, f'{{"drop": {drop}}}') == [1] * 8

    until(lambda: result_of(embedded, "still_open")[0] == 0, "every connection to be closed")
    assert result_of(embedded, "still_open")[1] > 40


def test_a_step_leaves_the_cursor_and_the_transaction_of_its_caller_alone(embedded):
    script = f"""
from {SITE} import query, reading, transaction
from layby.testing import run

print(run(reading))
with transaction.atomic():
    print(run(reading), query())
"""
    printed = embedded.run(sys.executable, "-c", script).stdout
    assert printed.splitlines() == ["[1, 2, 3, 1, 1]", "[1, 2, 3, 1, 1] 1"]


def test_layby_neither_imports_django_nor_needs_it_to_be_configured(embedded):
    script = """
import sys
from layby import Context, Layby
from layby.testing import run

@Layby().agent(lane="site")
def loaded(ctx: Context) -> bool:
    return ctx.step("look", lambda: "django" in sys.modules)

print(run(loaded))
import django.core.cache, django.db
print(run(loaded))
"""
    assert embedded.run(sys.executable, "-c", script).stdout.split() == ["False", "True"]
