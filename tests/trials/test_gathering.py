import sqlite3
import time

from forwarder.model import Origin
from forwarder.model.times import SECOND, format_time
from tests.support.kube_api import KubeApi, make_object
from tests.support.trials import pod, series


def partial(site):
    return {each["name"]: each["partial"] for each in site.get("experiments")["experiments"]}


def test_two_peers_runs_at_one_path_are_two_trials_with_their_own_curves(make_site):
    other = make_site()
    site = make_site(peers=[other.address])
    origin = Origin(source="runs", run="a", path="/data/runs/a")
    site.feed(origin, series("loss", [0.5]))
    [alone] = site.get("trials")["trials"]
    other.feed(origin, series("loss", [0.25]))
    far, near = site.get("trials", sort="rank")["trials"]
    assert (near["id"], near["score"], far["score"]) == (alone["id"], 0.5, 0.25)
    curves = [site.get(f"trials/{each['id']}")["curves"]["loss"]["value"] for each in (near, far)]
    assert curves == [[0.5], [0.25]]


def test_an_id_that_was_merged_away_leads_to_the_whole_trial_from_any_node(make_site):
    other = make_site()
    site = make_site(peers=[other.address])
    other.feed(pod("a"), series("accuracy", [0.1]))
    old_id = site.trials()["a"]["id"]
    other.feed(pod("a", "t"), series("accuracy", [0.2]))
    site.feed(pod("b", "t"), series("loss", [1]))
    trial = site.get(f"trials/{old_id}")
    assert (trial["name"], trial["pods"], trial["rank"]) == ("t", ["a", "b"], 1)
    assert site.get("curves", trial=old_id)["curves"][old_id]["accuracy"]["value"] == [0.1, 0.2]
    assert [each["id"] for each in site.get("trials", id=old_id)["trials"]] == [trial["id"]]


def test_an_experiment_is_partial_once_a_node_has_left_with_some_of_it(make_site):
    other = make_site()
    site = make_site(peers=[other.address])
    site.feed(pod("a", experiment="spread"), series("loss", [1]))
    site.feed(pod("b", experiment="local"), series("loss", [1]))
    other.feed(pod("c", node="node-2", experiment="spread"), series("loss", [1]))
    assert partial(site) == {"spread": False, "local": False}
    other.close()
    assert partial(site) == {"spread": True, "local": False}


def test_peers_are_shown_while_the_disk_is_full(make_site, monkeypatch):
    def refuse(*arguments, **options):
        raise sqlite3.OperationalError("database or disk is full")

    other = make_site()
    site = make_site(peers=[other.address])
    other.feed(pod("c", experiment="spread"), series("loss", [1]))
    monkeypatch.setattr("forwarder.journal.store.Store.save", refuse)
    assert partial(site) == {"spread": False}


def katib_trial(name, condition, best=None):
    spec = {
        "objective": {"type": "maximize", "objectiveMetricName": "accuracy"},
        "parameterAssignments": [{"name": "lr", "value": "0.1"}],
    }
    observed = [{"name": "accuracy", "min": "0", "max": str(best), "latest": "0.1"}] if best else []
    status = {
        "conditions": [{"type": condition, "status": "True"}],
        "observation": {"metrics": observed},
    }
    labels = {"katib.kubeflow.org/experiment": "search"}
    return make_object(
        "kubeflow.org/v1beta1", "Trial", name, labels=labels, spec=spec, status=status
    )


def test_katibs_own_word_decides_and_its_trials_outlive_their_nodes(make_site, tmp_path):
    with KubeApi(tmp_path) as api:
        api.put(katib_trial("here", "Succeeded", 0.7))
        api.put(katib_trial("gone", "Succeeded", 0.8))
        api.put(katib_trial("broken", "Failed"))
        site = make_site(prepare=api.cluster)
        for name in "here", "broken":
            site.feed(pod(name, name), series("accuracy", [0.99]))
        trials = site.trials()
        assert {name: (t["status"], t["rank"]) for name, t in trials.items()} == {
            "gone": ("SUCCEEDED", 1),
            "here": ("SUCCEEDED", 2),
            "broken": ("FAILED", None),
        }
        assert (trials["here"]["score"], site.detail("gone")["params"]) == (0.7, {"lr": "0.1"})
        assert partial(site) == {"search": True}


def test_the_trials_of_a_deleted_experiment_do_not_compete_with_its_namesakes(make_site, tmp_path):
    with KubeApi(tmp_path) as api:
        listed = katib_trial("new", "Succeeded", 0.7)
        listed["status"]["startTime"] = format_time(time.time_ns() - 60 * SECOND)
        api.put(listed)
        site = make_site(prepare=api.cluster)
        for name, value, age in ("old", 0.99, 600), ("new", 0.7, 50), ("not-listed-yet", 0.1, 1):
            start_ns = time.time_ns() - age * SECOND
            site.feed(pod(name, name), series("accuracy", [value], start_ns))
        ranks = {name: (each["rank"], each["score"]) for name, each in site.trials().items()}
        assert ranks == {"old": (None, 0.99), "new": (1, 0.7), "not-listed-yet": (2, 0.1)}


def test_of_too_many_katib_trials_the_newest_show_with_a_warning(
    make_site, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("forwarder.trials.katib_trials._MAX_TRIALS", 2)
    with KubeApi(tmp_path) as api:
        for name, day in ("a", 3), ("b", 1), ("c", 2):
            trial = katib_trial(name, "Succeeded", 0.7)
            trial["metadata"]["creationTimestamp"] = f"2026-01-0{day}T10:00:00Z"
            api.put(trial)
        assert sorted(make_site(prepare=api.cluster).trials()) == ["a", "c"]
    assert "3 Katib Trials, and only the newest 2" in caplog.text
