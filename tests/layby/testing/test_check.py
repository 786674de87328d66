import asyncio
import itertools
import uuid

import pytest

from layby import BadInput, Retry, RunFailed, Step, StepFailed, current_step
from layby.testing import CheckFailed, Signal, check


def double(number: int) -> int:
    return 2 * number


def findings(*args, **options):
    with pytest.raises(CheckFailed) as failed:
        check(*args, **options)
    return [line[2:] for line in str(failed.value).splitlines() if line.startswith("- ")]


def test_an_effect_outside_a_step_is_caught_at_the_boundary_after_it(agent):
    sent = []

    @agent
    def chatty(ctx) -> int:
        ctx.step("first", double, 1)
        ctx.step("second", double, 1)
        sent.append("hello")
        return ctx.step("third", double, 1)

    assert findings(chatty, effects=sent) == [
        'A pause after step "second" in "chatty" repeated the effect \'hello\'.',
        'A crash after step "third" in "chatty" repeated the effect \'hello\'.',
        "A crash after the last line in \"chatty\" repeated the effect 'hello'.",
    ]


def test_a_step_that_is_not_idempotent_is_caught_by_a_crash_in_a_child_too(agent):
    charges = ["earlier"]

    @agent
    async def child(ctx) -> None:
        for amount in (5, 7):
            await ctx.step("charge", lambda amount: charges.append(amount), amount)

    @agent
    def parent(ctx) -> None:
        ctx.call(child)

    assert findings(parent, effects=charges) == [
        'A crash after step "charge" in "child" repeated the effect 5.',
        'A crash after step "charge" (number 2) in "child" repeated the effect 7.',
    ]
    assert charges[0] == "earlier"


def test_an_argument_that_differs_on_a_replay_is_caught_even_if_the_result_is_the_same(agent):
    @agent
    def fickle(ctx) -> int:
        ctx.step("first", len, str(uuid.uuid4()))
        return ctx.step("second", double, 1)

    assert findings(fickle)[0].startswith('A pause after step "first" in "fickle" blocked the run: The recorded step')


def test_a_result_that_depends_on_what_a_step_left_in_memory_is_caught(agent):
    @agent
    def forgetful(ctx) -> int:
        notes = []
        ctx.step("note", lambda: notes.append(1))
        return ctx.step("double", double, len(notes))

    assert findings(forgetful)[0] == 'A pause after step "note" in "forgetful" changed the result from 2 to 0.'


def test_a_result_that_varies_without_a_pause_or_a_crash_is_reported_as_such(agent):
    numbers = itertools.count()

    @agent
    def counting(ctx) -> int:
        return ctx.step("next", lambda: next(numbers))

    assert findings(counting) == ["A second run, with no pause or crash, changed the result from 0 to 1."]


def test_effects_can_be_read_and_undone_by_functions(agent, tmp_path):
    path = tmp_path / "log"

    @agent
    def writer(ctx) -> None:
        ctx.step("write", lambda: path.write_text(path.read_text() + "line\n"))

    found = findings(writer, effects=lambda: path.read_text().split(), reset=lambda: path.write_text(""))

    assert found == ['A crash after step "write" in "writer" repeated the effect \'line\'.']


def test_a_correct_agent_passes_with_keys_once_steps_leases_retries_ids_and_times(agent):
    done = []

    def send(text: str) -> None:
        if (key := current_step().idempotency_key) not in dict(done):
            done.append((key, text))

    def flaky() -> int:
        return 1 // (current_step().attempt - 1)

    def note(text: str) -> str:
        done.append(("note", text))
        return text

    @agent
    def child(ctx) -> None:
        ctx.step("send", send, "from the child")

    @agent
    def careful(ctx) -> tuple[str, str]:
        box = ctx.lease("box", lambda: note("acquired"), ttl=900, release=lambda _: note("released"))
        ctx.step(Step("flaky", retry=Retry(2)), flaky)
        ctx.call(child)
        approved = ctx.wait_for("approval", returns=str)
        return ctx.step(
            Step("publish", once=True), lambda: note(f"{approved}, {box.get()}")
        ), f"{ctx.uuid()}{ctx.now()}"

    assert check(careful, effects=done, signals={"approval": "yes"})[0] == "yes, acquired"
    assert [text for _, text in done] == ["acquired", "from the child", "yes, acquired", "released"]


def test_parallel_once_steps_and_waits_pass_even_where_one_fails(agent):
    paid = []

    async def pay(amount: int) -> int:
        paid.append(amount)
        return 10 // amount

    @agent
    async def payer(ctx) -> list[int | None]:
        async def branch(key):
            amount = await ctx.wait_for("amount", returns=int, key=key)
            try:
                return await ctx.step(Step("pay", once=True), pay, amount)
            except StepFailed:
                return None

        return await asyncio.gather(*map(branch, "abc"))

    assert check(payer, effects=paid, signals=[Signal("amount", amount) for amount in (5, 0, 2)]) == [2, None, 5]


def test_check_raises_for_an_agent_that_always_fails_and_for_bad_options(agent):
    @agent
    def broken(ctx) -> float:
        return 1 / 0

    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        check(broken)
    with pytest.raises(BadInput, match="reset="):
        check(broken, effects=list)
    with pytest.raises(BadInput, match="not a tuple"):
        check(broken, effects=())
