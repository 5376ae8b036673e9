import pytest

from forwarder.lines.failures.records import Record, Records
from forwarder.model import LogBatch, Origin, PodRef
from forwarder.model.logs import POD_PLACEHOLDER, TEXT, to_stamp
from forwarder.model.times import SECOND
from tests.support.batches import pod_origin

POD = PodRef(namespace="ml", name="t", uid="u", container="c")


def batch_of(lines, pod):
    items = []
    for number, (stream, text) in enumerate(lines, 1):
        record = {"message": text, "severity": "INFO", "stream": stream}
        items += (
            to_stamp(number * SECOND),
            record | ({"kubernetes": POD_PLACEHOLDER} if pod else {}),
        )
    return LogBatch.pack(Origin(source="pods", pod=pod), items, [TEXT] * len(lines))


@pytest.mark.parametrize("pod", [POD, None])
@pytest.mark.parametrize("count", [1, 7, 8, 40_000])  # an array's header has three sizes
def test_a_record_is_found_by_its_index_and_by_an_offset(pod, count):
    batch = batch_of([("stdout", f"kubernetes <{index}>") for index in range(count)], pod)
    records = Records(batch)
    for index in 0, count // 2, count - 1:
        text = f"kubernetes <{index}>"
        assert records[index] == Record((index + 1) * SECOND, text, None, True, "stdout")
        assert records.holding([batch.data.index(text.encode())]) == {index}
    assert records[-1] == records[count - 1]
    assert records.holding([0, len(batch.data) - 1]) == {0, count - 1}


@pytest.mark.parametrize("pod", [POD, None])
def test_the_last_record_on_a_stream_is_not_one_that_only_names_it(pod):
    records = Records(batch_of([("stderr", "a"), (None, "b"), ("stdout", "see stderr")], pod))
    assert records.last_on("stderr", range(3)).text == "a"
    assert records.last_on(None, range(3)).text == "b"
    assert records.last_on("stderr", range(1, 3)) is None


def test_a_key_packed_after_the_pods_placeholder_does_not_shift_the_records():
    first = {"message": "a", "kubernetes": POD_PLACEHOLDER, "severity": "INFO"}
    second = {"message": "b", "severity": "INFO", "kubernetes": POD_PLACEHOLDER}
    stamp = to_stamp(10**18)
    records = Records(LogBatch.pack(pod_origin(), [stamp, first, stamp, second], [0, 0]))
    assert [records[0].text, records[1].text] == ["a", "b"]
