import json
import os
import subprocess
import sys

from layby.checkpoints.values.codec import Codec
from layby.checkpoints.values.payloads import Keyring
from tests.support.fleet import ROOT
from tests.support.random_values import example, observed

SEEDS = range(int(os.environ.get("VALUE_EXAMPLES", "400")))


def test_a_value_comes_back_the_same_even_in_a_process_with_another_hash_seed():
    lines, first_passes = [], []
    for seed in SEEDS:
        annotation, value = example(seed)
        text, first = Codec(annotation).encode(value)
        assert first == value, seed
        assert observed(first) == observed(value), seed
        lines.append(json.dumps([seed, Keyring().pack(text).model_dump()]))
        first_passes.append([observed(first), repr(first)])

    for hash_seed in ("1", "2"):
        replay = subprocess.run(
            [sys.executable, "-c", "from tests.support import random_values; random_values.describe_stored()"],
            input="\n".join(lines),
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert replay.returncode == 0, replay.stderr
        for seed, first, line in zip(SEEDS, first_passes, replay.stdout.splitlines(), strict=True):
            assert json.loads(line) == first, seed
