from layby.checkpoints.format import records
from layby.checkpoints.format.history import History
from layby.checkpoints.values.payloads import Keyring

FAILURE = records.Failure.saying("ValueError", "no", Keyring())


def after(*written):
    return History.of(records.Page(writer="w", records=[record]) for record in written)


def done(step, **fields):
    return records.Checkpoint(type="step", at=1, step=step, name=step, position=step, **fields)


def intent(step):
    return records.Intent(type="intent", at=1, step=step, name=step, position=step)


def attempt(step, number):
    return records.Attempt(type="attempt", at=1, step=step, name=step, attempt=number, failure=FAILURE, retry_at=2)


def retried(*forget):
    return records.Retried(type="retried", at=1, mail=7, forget=list(forget))


def lease(name, expires_at, **fields):
    return records.LeaseState(type="lease", at=1, name=name, expires_at=expires_at, **fields)


def test_a_checkpoint_closes_whatever_was_open_for_its_step_only():
    wait = records.WaitOpened(type="wait", at=1, step="c", name="c", kind="signal")
    history = after(intent("a"), intent("x"), attempt("b", 1), wait, done("c", mail=3), done("a"), done("b"))
    assert list(history.checkpoints) == ["c", "a", "b"]
    assert (list(history.intents), history.attempts, history.waits) == (["x"], {}, {})
    assert 3 in history.consumed


def test_a_failed_attempt_clears_the_intent_and_records_its_number():
    history = after(intent("a"), attempt("a", 1), intent("a"), attempt("a", 2))
    assert (history.intents, history.attempts["a"].attempt) == ({}, 2)


def test_a_retry_forgets_the_failure_and_makes_what_followed_optional():
    failed = records.ParkedOrEnded(type="rested", at=1, state="failed")
    journal = [done("a"), done("b", failure=FAILURE), done("cleanup"), failed]
    assert after(*journal).parked_or_ended == failed
    history = after(*journal, retried("b"))
    assert (list(history.checkpoints), history.optional) == (["a", "cleanup"], {"cleanup"})
    assert history.parked_or_ended is None
    assert 7 in history.consumed


def test_the_options_of_a_retry_apply_only_until_the_next_checkpoint():
    assert after(retried()).retry == retried()
    assert after(retried(), done("a")).retry is None


def test_a_renamed_checkpoint_keeps_its_place_and_stays_optional():
    renamed = records.Renamed(type="renamed", at=1, step="b", to="new")
    history = after(done("a", failure=FAILURE), done("b"), done("c"), retried("a"), renamed)
    assert (list(history.checkpoints), history.optional) == (["new", "c"], {"new", "c"})


def test_held_leases_are_the_latest_unreleased_ones_soonest_first():
    first = [lease("a", 1), lease("b", 5), lease("gone", 2), lease("token", 3, secret=True)]
    history = after(*first, lease("a", 9), lease("gone", 2, released=True))
    assert history.held_leases() == [lease("b", 5), lease("a", 9)]
