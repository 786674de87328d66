import pytest

from layby.demo.checks import CHECKS
from layby.demo.module import Module


def findings(source):
    module = Module(source if isinstance(source, bytes) else source.encode())
    return [(name, line) for name, check in CHECKS.items() for line, _, _ in check(module)]


@pytest.mark.parametrize(
    ("source", "check", "line"),
    [
        ("x = 1\ndef f(:", "syntax", 2),
        (b"\x00", "syntax", 1),
        (b"# coding: nonsense", "syntax", 1),
        (b"# coding: hex", "syntax", 1),
        pytest.param("x = " + "-" * 100_000 + "1", "syntax", 1, id="deep"),
        ("def f(a, b=[]):\n b.append(a)", "shared defaults", 1),
        ("async def f(a, *, b={}):\n b[a] = 1", "shared defaults", 1),
        ("{'a': 1, **b,\n 'a': 2}", "duplicate keys", 2),
        ("for a in b:\n pass\nelse:\n raise c\n d()", "unreachable code", 5),
        ("try: a()\nexcept: pass", "swallowed interrupts", 2),
        ("def f():\n a = 1\n b = 2\n return b", "unused variables", 2),
        pytest.param("def f(a):\n" + " if a: a()\n" * 26, "tangled functions", 1, id="tangled"),
    ],
)
def test_a_fault_is_found_on_its_line(source, check, line):
    assert findings(source) == [(check, line)]


@pytest.mark.parametrize(
    "source",
    [
        "def f(a, b=[]):\n a.append(b)",
        "{1: 'a', '1': 'a'}",
        "def f():\n return\n yield",
        "try: a()\nexcept OSError: pass\nexcept: raise",
        "def f():\n a = 1\n return lambda: a",
        "def f():\n global a\n a = 1",
        "def f():\n a = 1\n return locals()",
        "def f():\n class C:\n  a = 1\n return C",
    ],
)
def test_correct_code_that_resembles_a_fault_gives_no_finding(source):
    assert findings(source) == []
