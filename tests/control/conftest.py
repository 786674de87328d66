import pytest


@pytest.fixture
def calls():
    return []


@pytest.fixture
def doubling(app, calls):
    def double(name: str, number: int) -> int:
        calls.append(name)
        return 2 * number

    @app.agent(lane="main")
    def doubling(ctx, number: int = 1) -> int:
        for name in "abc":
            number = ctx.step(name, double, name, number)
        return number

    return doubling
