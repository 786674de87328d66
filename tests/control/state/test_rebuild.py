from layby import Layby
from layby.control.state import rebuild
from tests.support import inline


def test_a_rebuild_from_one_listing_of_all_journals_gives_the_same_runs(monkeypatch):
    monkeypatch.setattr(rebuild, "_BATCH", 2)
    app = Layby()

    @app.agent(lane="main")
    def patient(ctx, steps: int) -> int:
        for number in range(steps):
            ctx.step("one", abs, number)
        return ctx.wait_for("go", returns=int) if steps % 2 else steps

    runs = patient.start_many([{"steps": steps} for steps in range(12)])
    inline.work(app)
    runs.append(patient.start(2))
    deployment, listed = app._deployment(), []
    ids, keys = [run.id for run in runs], deployment.store.keys
    before = [(row.state, row.pages) for row in deployment.coordinator.get(ids)]

    deployment.coordinator._file.write("UPDATE stamp SET generation = 'wiped'")
    monkeypatch.setattr(deployment.store, "keys", lambda prefix: listed.append(prefix) or keys(prefix))
    rebuild.ready(deployment)
    assert "journals/" in listed
    assert [(row.state, row.pages) for row in deployment.coordinator.get(ids)] == before
    runs[1].signal("go", 7)
    inline.work(app)
    assert (runs[1].result(), runs[-1].result()) == (7, 2)
