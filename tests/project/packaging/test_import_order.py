import subprocess
import sys

import pytest

from tests.support.fleet import ROOT


def check(root, file, source):
    for folder in ("checkpoints", "broker_config", "control", "workers", "layby"):
        (root / folder).mkdir(exist_ok=True)
        (root / folder / "__init__.py").touch()
    (root / file).parent.mkdir(exist_ok=True)
    (root / file).write_text(source)
    return subprocess.run([sys.executable, ROOT / "scripts/check_imports.py", root], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("checkpoints/a.py", "\nimport layby.broker_config.settings"),
        ("control/a.py", "def late():\n    from layby.workers import runner"),
        ("control/a.py", "if TYPE_CHECKING:\n    from layby import workers"),
        ("control/a.py", "\nfrom ..workers import runner"),
        ("control/a.py", "\nimportlib.import_module('layby.workers.runner')"),
        ("workers/a.py", "\nfrom layby import Layby"),
        ("workers/a.py", "\nimport layby"),
        ("control/log/a.py", "\nfrom layby.control.state import rows"),
        ("control/deployment.py", "\nfrom layby.control.log.audit import record"),
        ("layby/a.py", "\nfrom control import holds"),
        ("layby/errors.py", "\nfrom layby.checkpoints import names"),
    ],
)
def test_an_import_against_the_order_fails_the_check_and_is_named(tmp_path, file, source):
    done = check(tmp_path, file, source)
    assert done.returncode == 1
    assert done.stdout.startswith(f"{file}:2: imports ")


def test_modules_of_one_package_that_import_each_other_fail_the_check(tmp_path):
    (tmp_path / "control").mkdir()
    (tmp_path / "control/b.py").write_text("from layby.control.a import name")
    assert "in a circle" in check(tmp_path, "control/a.py", "from . import b").stdout


def test_a_package_that_has_no_place_in_the_order_fails_the_check(tmp_path):
    assert "add control.new to ORDER" in check(tmp_path, "control/new/a.py", "").stdout


def test_imports_from_above_and_of_the_errors_pass(tmp_path):
    source = "from layby import errors, checkpoints\nfrom layby.errors import BadInput\nfrom . import b\nimport redis"
    assert check(tmp_path, "control/a.py", source).returncode == 0
