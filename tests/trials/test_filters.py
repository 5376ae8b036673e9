import struct

import pytest

from forwarder.model import Sample
from tests.support.trials import Site, ray, series

(FLOAT32,) = struct.unpack("f", struct.pack("f", 0.9))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("filters"))
    for name, lr, opt, layers, acc in [
        ("a", 0.1, "sgd", [8, 8], 0.5),
        ("b", "0.005", "Adam", [8, 16], FLOAT32),
        ("c", 0.001, "adam w", [8], 0.95),
    ]:
        params = {"opt/lr": lr, "opt": opt, "layers": layers, "batch size": 32, "a/n": 1, "b/n": 2}
        params |= {"a": {"warmup_steps": None}, "b": {"warmup_steps": 100}}.get(name, {})
        status = "FAILED" if name == "a" else "RUNNING"
        site.feed(ray(f"run-{name}"), series("acc", [acc]), params=params, status=status)
    yield site
    site.close()


def found(site, **query):
    return "".join(name[-1] for name in site.trials(sort="name", **query))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("acc>=0.9", "bc"),
        ("acc>0.9", "c"),
        ("acc<0.9", "a"),
        ("acc=.9", "b"),
        ("acc<0.50000001", "a"),
        ("opt==adam", "b"),
        ("opt != SGD", "bc"),
        ("opt='adam w'", "c"),
        ("opt=“adam w”", "c"),
        ('"batch size"=32', "abc"),
        ("LR<0.01", "bc"),
        ("1e-2 > lr", "bc"),
        ("0.001<lr<0.01", "b"),
        ("0.01 ≥ lr ≥ 0.001", "bc"),
        ("lr<0.01 AND acc>0.9", "c"),
        ("lr<0.01,acc>0.9", "c"),
        ("params.opt/lr<0.01 && metrics.acc>0.9", "c"),
        ("layers=[8,16]", "b"),
        ("status=failed", "a"),
        ("rank<=1", "c"),
        ("status!=stalled", "abc"),
        ("warmup_steps=None", "a"),
        ("warmup_steps=null", "a"),
        ("warmup_steps!=100", "a"),
        ("warmup_steps!=null", "b"),
        ("warmup_steps>1", "b"),
    ],
)
def test_conditions_are_read_as_people_type_them(sweep, text, names):
    assert found(sweep, filter=text) == found(sweep, where=text) == names


def test_a_filter_also_takes_words_and_where_also_takes_unquoted_text(sweep):
    assert found(sweep, filter="ADAM, lr>0.002") == "b"
    assert found(sweep, where="params.opt=adam w") == "c"
    assert found(sweep, where="params.batch size>1") == "abc"
    assert found(sweep, where="params.opt<b") == "bc"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("accc>1", "did you mean acc?"),
        ("warm>1", "did you mean warmup_steps?"),
        ("dropout>1", "there are layers, opt, opt/lr"),
        ("n=1", "params.a/n or params.b/n"),
        ("lr<", "write a condition"),
        ("<1", "write a condition"),
        ("lr=>1", "write a condition"),
        ("0<lr<1<2", "write a condition"),
        ("lr<0,01", "as 0.01"),
        ("acc>90%", "'90%' is not a number"),
        ("opt=adam or opt=sgd", "cannot use 'or'"),
        ("opt=adam|sgd", "cannot use '|'"),
        ("x" * 3000, "shorten"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_understood_gets_a_hint(sweep, text, hint):
    assert hint in sweep.get("trials", 400, filter=text)["error"]


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        ({"filter": "opt=adma"}, "its values are adam, adam w, sgd"),
        ({"filter": "lr>1"}, "its values are 0.001, 0.005, 0.1"),
        ({"filter": "opt=sgd acc>0.6"}, "none matches them all"),
        ({"filter": "adma"}, "no trial has 'adma' in its name"),
        ({"where": "metrics.loss<1"}, "none has 'loss' at all"),
        ({"status": "pending"}, "no trial has the status PENDING"),
        ({"experiment": "tun"}, "there is no experiment 'tun'; did you mean tune?"),
        ({"experiment": "tun", "filter": "lr<1"}, "did you mean tune?"),
        ({"namespace": "ml"}, "no trial in the namespace 'ml'"),
        ({"offset": 3}, "past the end, since 3 trials match"),
    ],
)
def test_an_empty_answer_says_why(sweep, query, hint):
    answer = sweep.get("trials", **query)
    assert (answer["trials"], [hint in each for each in answer["hints"]]) == ([], [True])


def test_the_columns_are_of_all_trials_with_those_that_vary_first(sweep):
    assert sweep.get("trials", limit=0, filter="lr>0.01")["columns"] == {
        "params": ["layers", "opt", "opt/lr", "warmup_steps", "a/n", "b/n", "batch size"],
        "metrics": ["acc"],
        "constants": {"batch size": 32, "a/n": 1, "b/n": 2},
    }


def test_the_metrics_that_a_framework_adds_come_after_the_runs_own(site):
    site.feed(ray("a"), [Sample(1, name, 1) for name in ("epoch", "hp_metric", "train_loss")])
    assert site.get("trials")["columns"]["metrics"] == ["train_loss", "epoch", "hp_metric"]
