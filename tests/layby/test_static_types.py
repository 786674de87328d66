import os
import sys
from pathlib import Path

from tests.support.fleet import ROOT


def test_mypy_knows_what_steps_and_runs_return_and_refuses_wrong_arguments(embedded):
    program = Path(__file__).with_name("typed_program.py")
    options = ["--strict", "--follow-imports=silent", "--config-file=", "--cache-dir", ROOT / ".mypy_cache" / "program"]
    checked = embedded.run(sys.executable, "-m", "mypy", *options, program, env={"MYPYPATH": os.fspath(ROOT)})
    assert "no issues found in 1 source file" in checked.stdout
