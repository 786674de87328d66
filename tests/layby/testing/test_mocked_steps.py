from dataclasses import dataclass
from functools import partial
from unittest.mock import AsyncMock, MagicMock, Mock, create_autospec

import pytest
from pydantic import AnyUrl, BaseModel

from layby import Context, Layby, RunFailed
from layby.testing import run


class Invoice(BaseModel):
    total: int


@dataclass
class Line:
    price: int


def fetch(number: int) -> "list[Invoice]":
    return [Invoice(total=1)]


def fetch_untyped(number):
    return Line(1)


def result_of(function):
    app = Layby()

    @app.agent(lane="billing")
    def bill(ctx: Context) -> str:
        return repr(ctx.step("load", function, 7))

    return run(bill)


INVOICES = [Invoice(total=40)]


@pytest.mark.parametrize(
    "mock",
    [
        Mock(return_value=INVOICES),
        MagicMock(side_effect=lambda number: INVOICES),
        AsyncMock(return_value=INVOICES),
        partial(Mock(return_value=INVOICES), 1),
        create_autospec(fetch, return_value=INVOICES),
        Mock(spec=fetch, return_value=INVOICES),
    ],
)
def test_the_agent_gets_the_classes_that_a_mock_returns(mock):
    assert result_of(mock) == "[Invoice(total=40)]"


def test_a_mock_may_return_whatever_pydantic_knows():
    value = (Line(1), AnyUrl("https://example.com/"), {"a"})
    assert result_of(Mock(return_value=value)) == repr(value)


@pytest.mark.parametrize("mock", [create_autospec(fetch_untyped, return_value=Line(1)), Mock(wraps=fetch_untyped)])
def test_a_mock_of_a_function_without_an_annotation_gives_plain_data_as_the_function_does(mock):
    assert result_of(mock) == result_of(fetch_untyped) == "{'price': 1}"


@pytest.mark.parametrize("mock", [Mock(), MagicMock(), create_autospec(fetch)])
def test_a_mock_that_returns_a_mock_gets_an_error_that_asks_for_data(mock):
    with pytest.raises(RunFailed, match=r'"load".*return_value'):
        result_of(mock)
