import shutil

import pytest

from tests.support.batches import container_log
from tests.support.line_cases import CONTAINERD_CASES, LINE_CASES, case_bytes, check_case
from tests.support.process import Forwarder
from tests.support.programs import CASES

NAMES = sorted({name for case in LINE_CASES for name in case.get("metrics", ())})


@pytest.fixture(scope="module")
def delivered(tmp_path_factory):
    """One real run over a node that has a pod for each case."""
    folder = tmp_path_factory.mktemp("node")
    root = folder / "pods"
    for index, case in enumerate(LINE_CASES):
        container_log(root, f"case-{index}").write_bytes(case_bytes(case))
    for name in CONTAINERD_CASES:
        shutil.copy(CASES / "containerd" / name, container_log(root, name))
    for part, name in (("old-tail", "0.log.20261225-040756"), ("new", "0.log")):
        shutil.copy(
            CASES / "containerd" / f"rotation-split.{part}.log",
            container_log(root, "split", name=name),
        )
    sources = {"pods": {"type": "containers", "path": root}}
    agent = Forwarder(folder / "agent", sources=sources, metrics={"names": NAMES})
    agent.once()
    records, samples = agent.records(), agent.samples()
    return lambda pod: (
        [r for r in records if r["kubernetes"]["pod_name"] == pod],
        [[s["name"], s["value"], s["step"]] for s in samples if s["kubernetes"]["pod_name"] == pod],
    )


@pytest.mark.parametrize("index", range(len(LINE_CASES)), ids=[case["name"] for case in LINE_CASES])
def test_run_gives_each_case_its_result(delivered, index):
    case = LINE_CASES[index]
    records, samples = delivered(f"case-{index}")
    check_case(case, records, [s for s in samples if s[0] in case.get("metrics", ())])


@pytest.mark.parametrize("name", CONTAINERD_CASES)
def test_run_gives_the_lines_that_a_real_container_printed(delivered, name):
    assert [(r["stream"], r["message"]) for r in delivered(name)[0]] == CONTAINERD_CASES[name]


def test_a_line_split_by_a_real_rotation_is_one_record_and_one_sample(delivered):
    records, samples = delivered("split")
    assert [r["message"] for r in records] == ["0" * 99, "whole", "accuracy=0.95", "next"]
    assert samples == [["accuracy", 0.95, None]]
