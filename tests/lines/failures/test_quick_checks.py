"""A quick check passes everything that its rule matches."""

import re
import sys
from pathlib import Path

import pytest

from forwarder.lines import launchers, markers, traces
from forwarder.lines.failures import python, reading, rules, signs, torchrun
from forwarder.lines.patterns import folded, lazy
from forwarder.lines.progress import _BAR, looks_like_bar

CASES = Path(__file__).parents[2] / "cases"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nOSError: gone'


@pytest.fixture(scope="module")
def real_lines():
    texts = (path.read_text(errors="replace") for path in CASES.rglob("*.log"))
    return {line[-2000:] for text in texts for line in text.splitlines()}


@pytest.mark.parametrize(
    "module", [launchers, markers, python, reading, rules, signs, torchrun, traces]
)
def test_every_lazy_pattern_compiles(module):
    for value in vars(module).values():
        if isinstance(value, type(lazy(""))):
            assert value.groups >= 0


def test_folded_text_has_each_letter_that_matches_in_any_case():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    for letter in re.findall("(?i)[a-z]", everything):
        assert re.fullmatch("[a-z]", folded(letter))
        assert re.fullmatch(f"(?i){folded(letter)}", letter)


def test_whatever_may_introduce_a_traceback_is_found(real_lines):
    examples = [
        *("Exception ignored", "Exception in thread", "Exception in callback", "Process P-1:"),
        *("Error in atexit", "--- Logging error ---", "future: <Task", "UserWarning: see:"),
        *("Uncaught error", "UNHANDLED ERROR", "Error executing job"),
        *("Ignoring", "retry", "RETRIES", "ſkipped", "continuing"),
    ]
    assert all(map(python.may_introduce_traceback, examples))
    for rule in python._SURVIVED, python._UNCAUGHT, python._GOES_ON:
        assert all(map(python.may_introduce_traceback, filter(rule.search, real_lines)))


def test_every_step_is_found(real_lines):
    examples = [
        *("Steps: 1", "EPOCH 1", "İter=1", "iterations 1", "batch [1", "loss=1", "acc 1"),
        *("accuracy': 1", "Trial 1", "[1] a", "[1/2]"),
    ]
    assert all(map(signs._step_in, examples))
    assert all(map(signs._step_in, filter(signs._STEP.search, real_lines)))


def test_every_bar_is_found(real_lines):
    assert all(looks_like_bar(line) for line in real_lines if _BAR.search(line, 0, 400))


@pytest.mark.parametrize("others", [0, 1000])
def test_a_metric_is_found_among_few_names_or_many(others):
    names = {"ppl", *(f"name{number}" for number in range(others))}
    assert signs.sign_in("ppl=12.5", names) == "progress"
    assert signs.sign_in("apply=12.5", names) is None


@pytest.mark.parametrize("margin", [">", "web-1  | ", "2026-01-05T10:00:00Z "])
def test_a_margin_is_found(margin):
    text = "\n".join(margin + line for line in TRACEBACK.split("\n"))
    assert reading.bare_text(text) == TRACEBACK


@pytest.mark.parametrize(
    "text",
    [
        f"{TRACEBACK}\n\nDuring handling of the above exception:\n\n{{}}",
        f"{TRACEBACK}\n\nThe above exception was the direct cause:\n\n{{}}",
        "  | {}",
        "  + {}",
    ],
)
def test_the_first_frame_is_found_behind_a_chain_or_a_margin(text):
    assert python.ran_as_module(text.format('  File "r.py", line 1, in _run_module_as_main'))


@pytest.mark.parametrize("frame", ['  File "a.py", line 1', "│ /app/a.py:1 in f"])
def test_an_exception_is_found_behind_either_kind_of_frame(frame):
    assert [each.line for each in python.exceptions(f"{frame}\nOSError: x")] == ["OSError: x"]
