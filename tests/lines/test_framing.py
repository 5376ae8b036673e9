import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwarder.lines.decoder import LineDecoder
from forwarder.lines.metrics.request import MetricRequest
from tests.lines.test_severity import MARKED, UNMARKED
from tests.lines.test_traces import TRACES
from tests.support.batches import TIME, TIME_NS, cri, pod_origin
from tests.support.decoding import cut, decode, decode_lines

CUTS = st.lists(st.integers(0, 10_000), max_size=8)
TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\n\r{"), max_size=12)
INTERESTING = st.sampled_from(
    [
        *MARKED,
        *UNMARKED,
        *"\n".join(TRACES.values()).split("\n"),
        '{"loss": 1}',
        "loss=1",
        "\r1/2\r2/2",
        "",
    ]
)


def outcome(result):
    return result.times, result.records, result.samples


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["stdout", "stderr"]), st.sampled_from("FFFP"), TEXTS | INTERESTING
        )
    ),
    CUTS,
)
def test_the_result_is_the_same_however_the_input_is_cut_or_interrupted(lines, points):
    data = "".join(f"{TIME} {stream} {flag} {text}\n" for stream, flag, text in lines).encode()
    assert outcome(decode(cut(data, points), ["loss"], restart=True)) == outcome(
        decode(data, ["loss"])
    )


@given(st.binary(max_size=200), CUTS, st.sampled_from(["auto", "container"]))
def test_any_bytes_decode_the_same_however_they_are_cut(data, points, framing):
    assert (
        decode(cut(data, points), framing=framing).records == decode(data, framing=framing).records
    )


@given(st.lists(TEXTS, max_size=10), CUTS)
def test_fragments_join_before_they_are_decoded(texts, points):
    data = b""
    for text in texts:
        *parts, last = cut(text.encode(), points)
        data += b"".join(f"{TIME} stdout P ".encode() + part + b"\n" for part in parts)
        data += f"{TIME} stdout F ".encode() + last + b"\n"
    assert decode(data).messages == texts


@pytest.mark.parametrize("place", [0, 1, 150, 151, 999])
def test_a_fragment_among_many_whole_lines_changes_none_of_them(place):
    texts = [f"WARNING line {n}" if n % 2 else f'{{"message": "{n}"}}' for n in range(1000)]
    head, tail = texts[place][:5], texts[place][5:]
    data = cri(*texts[:place]) + f"{TIME} stdout P {head}\n".encode()
    assert outcome(decode(data + cri(tail, *texts[place + 1 :]))) == outcome(decode_lines(*texts))


@pytest.mark.parametrize(
    ("time", "time_ns"),
    [
        (TIME, TIME_NS),
        ("2026-01-05T10:00:00.1Z", TIME_NS - 23456789),
        ("2026-01-05T10:00:00.000000001Z", TIME_NS - 123456788),
        ("2026-01-05T10:00:00Z", TIME_NS - 123456789),
        ("2026-01-05T19:00:00.123456789+09:00", TIME_NS),
        ("2026-01-05T04:30:00.123456789-05:30", TIME_NS),
    ],
)
def test_the_time_is_the_runtimes_to_the_nanosecond(time, time_ns):
    assert decode(cri("a", time=time)).times == [time_ns]
    assert decode(cri("a") + cri("b", time=time)).times == [TIME_NS, time_ns]


@given(st.lists(st.tuples(st.integers(0, 2), st.text("0123456789", min_size=1, max_size=9))))
def test_times_are_exact_in_any_order_and_with_any_number_of_digits(times):
    data = b"".join(cri("a", time=f"2026-01-05T10:00:0{s}.{digits}Z") for s, digits in times)
    start = TIME_NS // 10**9
    assert decode(data).times == [int(f"{start + s}{digits:0<9}") for s, digits in times]


@pytest.mark.parametrize("stream", ["stdorr", "stdeut", "stdour", "stdert"])
def test_a_misspelt_stream_is_no_runtime_record(stream):
    line = cri("b", stream=stream)
    assert decode(cri("a") + line).messages == ["a", line.decode().rstrip()]


def test_a_long_json_line_with_carriage_returns_is_no_progress_bar():
    payload = {"a": "x" * 70_000} | dict.fromkeys("bcdefghijkl", 1)
    line = json.dumps(payload, separators=(",\r", ":"))
    assert decode(b"junk\n" + cri(line)).records[-1].items() >= payload.items()


def test_one_read_may_hold_both_runtimes_records_and_bare_lines():
    time = "2026-01-05T10:00:00Z"
    docker = json.dumps({"log": "é\n", "stream": "stderr", "time": time}).encode() + b"\n"
    result = decode(docker + b"bare \xff\n" + cri("c") + docker, framing="container")
    assert result.messages == ["é", "bare \ufffd", "c", "é"]
    assert result.severities == ["ERROR", "INFO", "INFO", "ERROR"]
    assert [TIME_NS - time for time in result.times] == [123456789, 0, 0, 123456789]


def test_a_time_with_a_newline_does_not_shift_the_docker_records_after_it():
    odd, good = ({"log": "x\n", "stream": "stderr", "time": time} for time in ("a\nb", TIME))
    result = decode(f"{json.dumps(odd)}\n{json.dumps(good)}\n".encode())
    assert (result.records[0]["time"], result.messages) == ("a\nb", [None, "x"])
    assert result.severities == ["INFO", "ERROR"]


def test_docker_records_join_and_keep_their_stream():
    parts = [('{"a":', "stdout"), ("oops\n", "stderr"), ("1}\r\n", "stdout")]
    data = "".join(
        json.dumps({"log": log, "stream": stream, "time": TIME}) + "\n" for log, stream in parts
    )
    result = decode(data.encode())
    assert [(r.get("message"), r.get("a"), r["stream"]) for r in result.records] == [
        ("oops", None, "stderr"),
        (None, 1, "stdout"),
    ]
    assert result.times == [TIME_NS, TIME_NS]


@pytest.mark.parametrize(
    "junk",
    [
        "junk",
        "2026-13-45T10:00:00.1Z stdout F x",
        "2026-13-45T10:00:001Z stdout F x",
        "2026-W02-1T10:00:00.1Z stdout F x",
        "26-01-05T10:00:00.123456Z stdout F x",
        '{"log": 1',
    ],
)
def test_a_line_in_no_runtime_format_is_kept_whole(junk):
    assert decode(cri("a") + f"{junk}\n".encode() + cri("b")).messages == ["a", junk, "b"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", ["\nb\n", "a\nb\n"])
@pytest.mark.parametrize("point", [1, 2, 3])
def test_a_first_read_that_ends_inside_a_wide_newline_keeps_the_encoding(encoding, text, point):
    result = decode(cut(text.encode(encoding), [point]), framing="auto")
    assert result.messages == text.splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("prefix", ["", f"{TIME} stdout F "])
def test_a_file_as_people_save_it_gives_the_clean_result(encoding, newline, prefix):
    lines = ['{"message": "é😀"}', "", "loss=0.5"]
    data = "".join(prefix + line + newline for line in lines).encode(encoding)
    for reads in data, [bytes([byte]) for byte in data]:
        result = decode(reads, ["loss"], framing="auto", restart=True)
        assert (result.messages, result.samples) == (["é😀", "", "loss=0.5"], [["loss", 0.5, None]])


@pytest.mark.parametrize("framing", ["auto", "container"])
@pytest.mark.parametrize("size", [999, 1 << 20])
def test_a_line_past_the_limit_comes_in_marked_pieces_cut_between_characters(framing, size):
    line = "€" * 100_000
    data = cri(line, "after") if framing == "container" else f"{line}\nafter\n".encode()
    reads = [data[start : start + size] for start in range(0, len(data), size)]
    *pieces, after = decode(reads, framing=framing, max_line_size=50_000).records
    assert "".join(piece["message"] for piece in pieces) == line
    assert [(p["piece"], p["last_piece"]) for p in pieces] == [(n, n == 7) for n in range(1, 8)]
    assert after["message"] == "after"


def test_a_bar_that_never_ends_holds_only_its_last_frames():
    frames = "".join(f"\r{step}/99999 loss=0.5" for step in range(100_000))
    data = "".join(
        f"{TIME} stderr P {frames[i : i + 16384]}\n" for i in range(0, len(frames), 16384)
    )
    assert decode(data.encode(), max_line_size=100_000).messages == ["99999/99999 loss=0.5"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1/3 loss=3\r2/3 loss=2\r3/3 loss=1\r", "3/3 loss=1"),
        ("\r 10%|█ | 1/10\r100%|██| 10/10\r          \r", "100%|██| 10/10"),
        ("1/2 [=>..] - ETA: 1s\x08\x08\r2/2 [====] - 0s 4ms/step", "2/2 [====] - 0s 4ms/step"),
        ("first half\rsecond half", None),
        ("read 3 rows\rwrote 4 files", None),
        ("HTTP/1.1 200 OK\rContent-Length: 5", None),
        ("\rplain", None),
        ("step 1\r", None),
    ],
)
def test_only_a_redrawn_line_loses_its_earlier_frames(line, message):
    assert decode_lines(line).messages == [message or line]


def test_an_unfinished_line_is_given_up_on_only_after_it_stops_growing():
    decoder = LineDecoder(pod_origin(), MetricRequest(), print, "container", unfinished_wait=60)
    fragment, second = f"{TIME} stdout P ab\n".encode(), 10**9
    assert (
        decoder.feed(fragment, second) + decoder.expire(second) + decoder.expire(59 * second) == []
    )
    assert (
        decoder.feed(fragment, 60 * second)
        + decoder.expire(61 * second)
        + decoder.expire(120 * second)
        == []
    )
    [batch] = decoder.expire(121 * second)
    assert batch.records()[0][1]["message"] == "abab"
