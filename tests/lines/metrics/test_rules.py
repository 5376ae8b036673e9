"""Each rule does what its example says, and `explain` names it."""

import pytest

from forwarder.lines.metrics import asides, forms, steps
from tests.support.extracting import extractor

by_name = {"ids": lambda rule: rule.name}


@pytest.mark.parametrize("form", [*forms.JOINS, *forms.WRAPPERS, forms.TABLE_CELL], **by_name)
@pytest.mark.parametrize("name", ["loss", "*"])
def test_a_form_reads_its_example(form, name):
    assert ("loss", 0.5) in [sample[:2] for sample in extractor(name).from_text(form.example)]
    if form not in forms.WRAPPERS:
        assert f"`loss` is 0.5 ({form.name})" in " ".join(extractor(name).explain(form.example))


@pytest.mark.parametrize("form", steps.STEP_FORMS, **by_name)
def test_a_step_form_reads_its_example(form):
    line = f"{form.example} loss=1"
    assert extractor("loss").from_text(line) == [("loss", 1, 12)]
    assert form.name in extractor("loss").explain(line)[0].partition("(from ")[2]


@pytest.mark.parametrize("aside", [*asides.QUOTED_LINES, *asides.PARTS], **by_name)
def test_an_aside_hides_what_would_be_a_sample_without_it(aside, monkeypatch):
    assert extractor("loss").from_text(aside.example) == []
    assert extractor("loss").explain(aside.example) == [
        f"`loss` gave no sample: it is in {aside.name}"
    ]
    monkeypatch.setattr("forwarder.lines.metrics.reader.without_asides", lambda text, report: text)
    assert extractor("loss").from_text(aside.example) != []


@pytest.mark.parametrize("row", ["| loss | 0.5 |", "│ loss │ 0.5 │"])
def test_a_row_with_a_name_is_read_with_either_border(row):
    assert extractor("loss").from_text(row) == [("loss", 0.5, None)]


@pytest.mark.parametrize("line", ["{'val': {'loss': 0.5}}", '{"val":{"loss":0.5}}'])
def test_a_nested_dict_is_seen_with_or_without_a_space(line):
    assert extractor("val/loss").from_text(line) == [("val/loss", 0.5, None)]
