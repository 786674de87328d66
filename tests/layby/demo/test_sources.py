import os

import pytest

from layby import BadInput
from layby.demo.sources import MAX_BYTES, MAX_FILE_BYTES, MAX_FILES, select


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "No such file"), ("prose/a.txt", "Not a directory"), ("prose", "no .py file"), ("empty", "no .py file")],
)
def test_a_folder_with_nothing_to_review_is_bad_input(tmp_path, name, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "prose").mkdir()
    (tmp_path / "prose/a.txt").touch()
    with pytest.raises(BadInput, match=f"{name}.*{cause}"):
        select(tmp_path / name)


def test_only_the_folders_own_regular_files_are_taken_nearest_the_top_first(tmp_path):
    for name in ("a/b.py", "z.py", ".venv/c.py", "lib/site-packages/d.py", "folder.py/e.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling.py").symlink_to("gone")
    (tmp_path / "itself.py").symlink_to("itself.py")
    selection = select(tmp_path)
    assert (selection.files, selection.is_whole) == ([tmp_path / "z.py", tmp_path / "a/b.py"], True)


@pytest.mark.parametrize(
    ("sizes", "taken"),
    [
        ([0] * (MAX_FILES + 1), MAX_FILES),
        ([MAX_FILE_BYTES + 1, 1], 1),
        ([MAX_FILE_BYTES] * 20, MAX_BYTES // MAX_FILE_BYTES),
    ],
)
def test_a_large_folder_is_cut_to_the_bounds_and_marked_as_incomplete(tmp_path, sizes, taken):
    for number, size in enumerate(sizes):
        (tmp_path / f"{number}.py").write_bytes(b"#" * size)
    selection = select(tmp_path)
    assert (len(selection.files), selection.is_whole) == (taken, False)
