import pytest

from layby.checkpoints.names import check_label, check_name, unknown
from layby.errors import BadInput

UNPRINTABLE = ["a\n", "a\0", "\x1b[2J", "\x7f", "\ud800", "a\u202e"]


def test_ordinary_names_and_labels_are_accepted():
    for name in ["a", "_", "7", "Doc-42", "a.b:c=d+e", "x" * 128]:
        assert check_name("lane", name) == name
    assert check_label("step name", "r\u00e9sum\u00e9 ../1") == "r\u00e9sum\u00e9 ../1"


def test_a_name_that_could_be_a_path_pattern_or_option_is_refused_on_one_short_line():
    unsafe = ["", "../x", "a/b", "a\\b", "a..b", ".a", "-a", "*", "a b", "a,b", "^A", "\u00e9", "x" * 129, "x" * 9999]
    for name in [*unsafe, *UNPRINTABLE, None, 7]:
        with pytest.raises(BadInput, match="is not a valid lane") as problem:
            check_name("lane", name)
        assert str(problem.value).isprintable() and len(str(problem.value)) < 400


def test_a_label_must_be_short_printable_text():
    for label in ["", "x" * 501, None, *UNPRINTABLE]:
        with pytest.raises(BadInput, match="is not a valid step name"):
            check_label("step name", label)


def test_an_unknown_name_is_answered_with_the_closest_name_or_the_known_ones():
    known = ["review", "ingest"]
    assert str(unknown("lane", "reveiw", known)) == 'No lane is named "reveiw". Did you mean "review"?'
    assert str(unknown("lane", "z", known, "Add it.")) == 'No lane is named "z". Known: ingest, review. Add it.'
    assert str(unknown("lane", "z", [])) == 'No lane is named "z".'
