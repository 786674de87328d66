import gzip
import io
import json
import sys
import tracemalloc

import pytest

TEXTS = ["héllo", "two\u2028lines", "日本"]
LINES = [json.dumps({"text": text}, ensure_ascii=False) for text in TEXTS]
FILES = {
    "plain": "\n".join(LINES).encode(),
    "windows": ("\r\n".join(LINES) + "\r\n").encode("utf-8-sig"),
    "powershell": "\r\n".join(LINES).encode("utf-16"),
    "blank lines": ("\n" + "\n \n".join(LINES) + "\n\n").encode(),
    "joined files": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "array": json.dumps([{"text": text} for text in TEXTS], indent=2).encode(),
}


def texts_of(layby, started):
    return [layby("show", run_id, "--json").json["input"]["text"] for run_id in started.out.split()]


@pytest.mark.parametrize("form", FILES)
def test_a_file_gives_the_same_runs_however_it_was_saved(layby, published, tmp_path, form):
    (tmp_path / "inputs").write_bytes(FILES[form])
    assert texts_of(layby, layby("start", "echo", "--from-file", tmp_path / "inputs")) == TEXTS


def test_the_same_input_from_stdin_with_the_same_id_starts_nothing_new(layby, published, monkeypatch):
    for _ in range(2):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILES["plain"])))
        assert layby("start", "echo", "--from-file", "-", "--id", "job").out.split() == ["job-1", "job-2", "job-3"]
    assert len(layby("runs", "--json").json["runs"]) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n\n{"text": "b"\n', "Line 3 is not valid JSON"),
        (b'{"text": "a"}\r\n{"text": 5}\r\n', 'Line 2 does not fit "echo": text: 5 is not of type string'),
        (b'{"text": "a"}\n{"text": "\xe9"}\n', "Line 2 is not valid UTF-8"),
        (b'{"text": "a"}\n{"text": "b", "text": "c"}', 'Line 2 gives "text" more than once'),
        (b'[{"text": "a"}, {}]', 'Item 2 does not fit "echo"'),
        (b'{\n  "text": "a"\n  "step": "b"\n}', "at line 3"),
        (b'{"text": "a"}\n{"text": "other"}', 'The id "job-2" was used before with other input'),
        (b"text,step\r\nhello,a\r\n", 'looks like CSV, not JSON Lines: it starts with "text,step"'),
        ('"text";"step"\n"a";"b"'.encode("utf-16"), "looks like CSV"),
        (b"text\tstep\na\tb", "looks like CSV"),
        (b"# inputs, from May\n", "Line 1 is not valid JSON"),
        (gzip.compress(b'{"text": "a"}', mtime=0), "a spreadsheet or a compressed file"),
        pytest.param(b'{"text": "a"}\n{"text": %s}' % (b"[" * 400 + b"]" * 400), "limit is 200 levels", id="deep"),
        pytest.param(b'{"text": %s}' % (b"[" * 50_000 + b"]" * 50_000), "limit is 200 levels", id="very deep"),
        (b"\n", "holds no input"),
        (b"[ ]\n", "holds no input"),
    ],
)
def test_one_bad_line_is_named_and_starts_nothing(layby, published, stored, tmp_path, content, message):
    published.echo.options(run_id="job-2").start("b")
    before = stored()
    (tmp_path / "inputs").write_bytes(content)
    assert message in layby("start", "echo", "--from-file", tmp_path / "inputs", "--id", "job", exit_code=2).err
    assert stored() == before


def test_a_huge_file_is_refused_without_being_read(layby, published, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(700 * 2**20)
    tracemalloc.start()
    try:
        refusal = layby("start", "echo", "--from-file", tmp_path / "huge", exit_code=2).err
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "is too large: the limit is 256 MiB" in refusal
    assert peak < 50 * 2**20


def test_a_pipe_that_never_ends_is_refused(embedded):
    command = f"yes '{LINES[0]}' | {sys.executable} -m layby start echo --from-file -"
    assert "The standard input is too large" in embedded.run("bash", "-c", command, exit_code=2).stderr
