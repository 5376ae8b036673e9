import json
import os
import shutil

import pytest
from tensorboardX import SummaryWriter

from forwarder.errors import ForwarderError
from forwarder.sources.tfevents import TfeventsConfig, TfeventsSource
from tests.support.batches import append
from tests.support.event_files import losses, version
from tests.support.metric_journal import MetricJournal
from tests.support.programs import CASES, wait_for
from tests.support.s3 import s3_server  # noqa: F401

EXPECTED = json.loads((CASES / "events" / "expected.json").read_text())
NAME = "events.out.tfevents.1.host"


def runs(path, **keys):
    return {"runs": {"type": "tfevents", "path": path, **keys}}


def in_order(samples):
    picked = [{key: sample[key] for key in ("run", "name", "step", "value")} for sample in samples]
    return sorted(picked, key=lambda sample: (sample["run"], sample["name"]))


def values(agent):
    return [sample["value"] for sample in agent.samples()]


def test_every_case_gives_what_tensorboard_reads_and_only_once(forwarder):
    sources = {case: {"type": "tfevents", "path": CASES / "events" / case} for case in EXPECTED}
    agent = forwarder(sources=sources)
    for _ in range(2):
        agent.once()
        for case, expected in EXPECTED.items():
            assert in_order(s for s in agent.samples() if s["source"] == case) == expected


def test_a_live_writer_is_followed_from_before_its_folder_exists(forwarder, tmp_path):
    agent = forwarder(sources=runs(tmp_path / "later")).start()
    with SummaryWriter(str(tmp_path / "later" / "é")) as writer:
        writer.add_text("note", "no scalar")
        writer.add_scalar("loss", 0.5, 1)
    wait_for(lambda: agent.series("training_metric", name="loss", run="é") == [0.5])
    agent.stop()
    append(next((tmp_path / "later" / "é").iterdir()), losses(2))
    agent.start()
    wait_for(lambda: values(agent) == [0.5, 2])


def test_a_folder_whose_name_is_not_utf8_is_read(forwarder, tmp_path):
    folder = tmp_path / "runs" / os.fsdecode(b"caf\xe9")
    folder.mkdir(parents=True)
    (folder / NAME).write_bytes(losses(1))
    agent = forwarder(sources=runs(folder.parent))
    for _ in range(2):
        agent.once()
        assert [(s["run"], s["value"]) for s in agent.samples()] == [("caf\ufffd", 1)]


def test_a_path_may_be_one_file_and_its_short_tail_is_read_next_time(source_context, tmp_path):
    journal, path = MetricJournal(source_context.runtime), tmp_path / "any-name"
    shutil.copy(next((CASES / "events" / "torch").iterdir()), tmp_path)
    source_context.runtime.once = True
    for data in (losses(1, 2)[:-5], losses(1, 2)):
        path.write_bytes(data)
        TfeventsSource(TfeventsConfig(path=str(path)), source_context).run()
    assert journal.values == [1, 2]
    assert {(b.origin.run, b.origin.path) for b in journal.batches} == {(".", str(tmp_path))}
    assert not source_context.stats.lost


def test_a_missing_path_fails_a_check_and_a_single_pass(source_context, tmp_path):
    source_context.runtime.once = True
    source = TfeventsSource(TfeventsConfig(path=str(tmp_path / "typo")), source_context)
    for attempt in (source.check, source.run):
        with pytest.raises(ForwarderError, match="typo does not exist"):
            attempt()


@pytest.mark.real
def test_a_bucket_gives_every_case(forwarder, s3_server):  # noqa: F811
    s3_server.put_folder("cases", CASES / "events")
    s3_server.put(f"cases/keras2/{NAME}", losses(1))
    sources = {c: {"type": "tfevents", "path": f"{s3_server.url}/cases/{c}/"} for c in EXPECTED}
    agent = forwarder(sources=sources)
    agent.once()
    for case, expected in EXPECTED.items():
        assert in_order(s for s in agent.samples() if s["source"] == case) == expected


@pytest.mark.real
def test_an_object_is_followed_through_uploads_and_an_outage(forwarder, s3_server):  # noqa: F811
    agent = forwarder(sources=runs(f"{s3_server.url}/runs", poll_interval="200ms")).start()
    for steps in ([1], [1, 2, 3]):
        s3_server.put(f"runs/a b/{NAME}", version() + losses(*steps))
        wait_for(lambda steps=steps: values(agent) == steps)
    s3_server.stop()
    wait_for(lambda: "cannot list s3://bucket/runs" in agent.stderr, timeout=90)
    s3_server.start()
    s3_server.put(f"runs/a b/{NAME}", version() + losses(1, 2, 3, 4))
    wait_for(lambda: values(agent) == [1, 2, 3, 4])
    assert agent.samples()[0]["run"] == "a b"


@pytest.mark.real
def test_one_object_is_read_and_wrong_credentials_are_named(forwarder, s3_server):  # noqa: F811
    s3_server.put(f"runs/{NAME}", losses(1))
    agent = forwarder(sources=runs(f"{s3_server.url}/runs/{NAME}"))
    agent.once()
    assert values(agent) == [1]
    refused = forwarder(sources=runs(s3_server.url), env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert "the credentials" in refused.once(status=1).stderr
