"""A whole read gives each line the answers that the line would get alone, and from `re`."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwarder.lines import traces
from forwarder.lines.bulk import join_lines, lines_holding
from forwarder.lines.launchers import LAUNCHERS, behind_prefix
from forwarder.lines.markers import MARKERS, marked_severity
from forwarder.lines.payloads import may_be_object
from forwarder.lines.progress import BAR_SIGNS
from forwarder.lines.scanning import scan
from forwarder.lines.trace_rules import ENDINGS, RULES, SIGNS
from forwarder.lines.traces import may_matter
from forwarder.text import strip_colours
from tests.support.batches import cri
from tests.support.decoding import decode, decode_lines
from tests.support.programs import CASES

EXAMPLES = [
    line for rule in (*LAUNCHERS, *MARKERS, *RULES) for line in rule.example.split("\n")
] + ['{"a": 1}', "\ufeff {}", "\x1b]0;title\x07", "\x1b[1m", "\r", "é", "日本", "\x85", "\u2028"]
PARTS = st.builds(
    lambda text, start, size: text[start : start + size],
    st.sampled_from(EXAMPLES),
    st.sampled_from([0, 0, 0, 1, 5, 11, 20]),
    st.integers(0, 70),
)


def assert_same_as_alone(texts):
    scanned = scan(texts, lambda prefix, text: True)
    assert scanned.saids == [behind_prefix(text) for text in texts]
    assert scanned.bodies == [strip_colours(said) for said in scanned.saids]
    for body, clue in zip(scanned.bodies, scanned.clues, strict=True):
        is_object = bool(may_be_object(body))
        level, may_begin, may_be_json, may_follow, has_sign = clue
        assert (level, may_be_json) == (None if is_object else marked_severity(body), is_object)
        assert may_follow == (is_object or body.isspace() or bool(may_matter(body))), body
        if not body.strip() or (may_follow and traces._STARTS.pattern.match(body)):
            assert may_begin, body
        signs = ("\r", *ENDINGS, *(() if level or is_object else (*SIGNS, *BAR_SIGNS)))
        assert has_sign or not any(sign in body for sign in signs), body


def test_the_lines_of_real_logs():
    for path in CASES.glob("*/*.log"):
        records = path.read_bytes().decode(errors="replace").split("\n")
        assert_same_as_alone([record.split(" ", 3)[-1] for record in records])


@given(st.lists(st.lists(PARTS, max_size=3).map("".join), min_size=1, max_size=30))
def test_lines_made_of_parts_of_the_rules_examples(texts):
    assert_same_as_alone(texts)


@given(st.lists(st.text("ab\n\ré━", max_size=8)), st.sampled_from(["a", "ab", "━"]))
def test_the_lines_that_hold_a_needle(texts, needle):
    holding = [index for index, text in enumerate(texts) if needle in text]
    assert list(lines_holding(needle, join_lines(texts))) == holding


def test_a_text_with_newlines_of_its_own_does_not_shift_the_others():
    texts = ["[rank1]: \x1b[1mINFO a\nERROR b", '{\n"a": 1}', "WARNING c"]
    scanned = scan(texts, lambda prefix, text: True)
    assert scanned.prefixes == ["[rank1]: ", "", ""]
    assert [(level, is_json) for level, _, is_json, *_ in scanned.clues] == [
        ("INFO", False),
        (None, True),
        ("WARNING", False),
    ]


@pytest.mark.parametrize("unit", ["[", "a.b ", "1 ", "k=v ", "(pid=1) ", "\x1b]", "\x1b[1m", " "])
def test_a_long_repetitive_line_does_not_exhaust_the_engine(unit):
    result = decode_lines(unit * 100_000 + "x", "WARNING next")
    assert (result.severities[-1], result.warnings) == ("WARNING", [])


def test_the_rules_for_a_first_line_are_not_tried_on_a_long_one():
    """It would take hours: the rule for .NET's frames starts again at each `) in `."""
    result = decode_lines("   at a(" + ") in " * 600_000, "WARNING next")
    assert (result.severities, result.warnings) == (["ERROR", "WARNING"], [])


@pytest.mark.parametrize("space", [" ", "\t", "\x0b", "\x0c", "\x1c", "\x1f", "\x85", "\u3000"])
def test_a_line_of_any_white_space_is_no_error(space):
    assert decode_lines(space, f"{space} ", stream="stderr").severities == ["INFO", "INFO"]


def test_a_ranks_warning_waits_the_same_whether_or_not_another_writers_line_is_in_the_read():
    lines = [cri("[rank0]: WARNING a"), cri("10:00:00 ERROR b"), cri("[rank0]: RuntimeError: c")]
    lines.append(cri("[rank1]: CRITICAL:root:d", stream="stderr"))
    assert decode(lines).messages == decode(b"".join(lines)).messages


def test_a_piece_of_a_long_line_does_not_show_that_srun_labels_the_log():
    result = decode_lines("x" * 1024 + "3: step 1", "10: loss=0.5", max_line_size=1024)
    assert result.messages == ["x" * 1024, "3: step 1", "10: loss=0.5"]
    assert "rank" not in result.records[-1]


def test_an_error_of_node_with_a_code_begins_its_trace():
    trace = ["TypeError [ERR_INVALID_ARG_TYPE]: no path", "    at open (node:fs:1:2)"]
    result = decode_lines(*trace)
    assert (result.messages, result.severities) == (["\n".join(trace)], ["ERROR"])


WITHOUT_MACHINE_CODE = """
import ctypes, sys
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, as systemd's MemoryDenyWriteExecute
    sys.exit(77)
from forwarder.lines.scanning import scan
print(*(clue[0] for clue in scan(["[rank1]: WARNING a", "b"], lambda *_: True).clues))
"""


def test_it_works_where_no_machine_code_may_be_made():
    command = [sys.executable, "-c", WITHOUT_MACHINE_CODE]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 77:
        pytest.skip("it needs Linux 6.3")
    assert done.stdout == "WARNING None\n", done.stderr


def test_a_line_that_only_starts_like_json_keeps_its_marker():
    assert decode_lines("{} WARNING no shard").severities == ["WARNING"]


@pytest.mark.parametrize("line", ["\x1b[0m", "[rank1]: \x1b[0m", ""])
def test_a_read_of_one_line_with_nothing_to_see(line):
    assert_same_as_alone([line])


def test_a_lone_surrogate_never_reaches_the_engine():
    """PCRE2 is told not to check its UTF-8, and may then read past the end of a bad one."""
    with pytest.raises(UnicodeEncodeError):
        scan(["a", "\udcf0"], lambda prefix, text: True)
