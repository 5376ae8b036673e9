"""Every public name. One that leaves names.txt breaks somebody's script."""

import dis
import inspect
import json
import re
import shutil
from functools import cached_property
from pathlib import Path
from typing import get_args

import click
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from forwarder import plugin
from forwarder.agent.registry import BUILT_IN
from forwarder.cli import COMMANDS
from forwarder.cli import forwarder as group
from forwarder.config.schema import config_schema
from forwarder.kube import names as kube_names
from forwarder.lines import options
from forwarder.model import MetricBatch, Origin, PodRef, Sample
from forwarder.model.failure import Cause, CauseKind
from forwarder.model.json_lines import log_objects, sample_objects
from forwarder.model.series import LABEL_NAMES, VALUE_SERIES, origin_labels
from forwarder.sources.pod_resources import series as pod_series
from forwarder.sources.training_jobs import Event
from forwarder.trials.series import STALLED_SERIES
from forwarder.web.server import WebServer
from tests.support.batches import log_batch
from tests.support.process import read_jsonl
from tests.support.programs import CASES, ROOT, wait_for

PINNED = Path(__file__).with_name("names.txt")
ROUTES = (
    *("status", "nodes", "tap", "experiments", "parameters"),
    *("trials", "trials/{id}", "curves?trial={id}"),
)


def commands():
    for name in (None, *COMMANDS):
        command = group.get_command(None, name) if name else group
        for parameter in command.params:
            flags = parameter.opts if isinstance(parameter, click.Option) else ["ARGUMENT"]
            for flag in flags:
                for choice in getattr(parameter.type, "choices", [""]):
                    yield f"command {name or 'forwarder'} {flag} {choice}".strip()


def config_keys(schema, path="key "):
    for key, inner in schema.get("properties", {}).items():
        yield path + key
        yield from config_keys(inner, f"{path}{key}.")
    yield from (f"{path[:-1]}={choice}" for choice in schema.get("enum", ()))
    for inner in (
        *schema.get("anyOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ):
        if isinstance(inner, dict):
            yield from config_keys(inner, path)
    for case in schema.get("allOf", ()):
        yield from config_keys(
            case["then"], f"{path}{case['then']['properties']['type']['const']}."
        )


def attributes(exported):
    """Fields, properties, class variables, and what a constructor sets."""
    if not inspect.isclass(exported):
        return set()
    found = set(getattr(exported, "__struct_fields__", ()))
    for base in exported.__mro__:
        if base.__module__.startswith("forwarder."):
            found |= set(inspect.get_annotations(base))
            found |= {k for k, v in vars(base).items() if isinstance(v, property | cached_property)}
            if inspect.isfunction(constructor := vars(base).get("__init__")):
                steps = dis.get_instructions(constructor)
                found |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return found


def python_api():
    """Whatever the plug-in page names, with its arguments."""
    documented = set(re.findall(r"\b[A-Za-z]\w*", (ROOT / "docs" / "plugins.md").read_text()))
    for name in plugin.__all__:
        exported = getattr(plugin, name)
        yield f"python {name}"
        yield from (f"python {name}.{field}" for field in attributes(exported) & documented)
        for member, value in inspect.getmembers(exported, inspect.isfunction):
            if member in documented or (member == "__init__" and issubclass(exported, Exception)):
                yield f"python {name}.{member}({', '.join(list(inspect.signature(value).parameters)[1:])})"


def fields_of(kind, value):
    for key, inner in value.items():
        yield f"{kind} {key}"
        if key in ("record", "kubernetes"):
            yield from fields_of(f"{kind} {key}", inner)


def record_fields():
    pod = PodRef(**dict.fromkeys(PodRef.__struct_fields__, "x"))
    origin = msgspec.structs.replace(
        Origin(source="x", pod=pod), trial="x", experiment="x", training_job="x"
    )
    payload = {"message": "x", "severity": 1, "stream": 1, "kubernetes": 1}
    yield from fields_of("log", log_objects(log_batch([payload], origin))[0])
    yield from fields_of(
        "sample", sample_objects(MetricBatch(origin, [Sample(0, "x", 0, 0, 1, True)]))[0]
    )
    in_file = MetricBatch(Origin(source="x", path="/x.log"), [Sample(0, "x", 0, 0)])
    yield from fields_of("sample", sample_objects(in_file)[0])


def sample_labels():
    pod = PodRef(namespace="x", name="x", uid="x", container="x")
    origins = (
        Origin(source="x", pod=pod, training_job="x"),
        Origin(source="x", path="/x.log"),
        Origin(source="x", tag="x"),
    )
    labels = {*LABEL_NAMES, *(label for origin in origins for label in origin_labels(origin))}
    return (f"series {VALUE_SERIES} {label}" for label in labels)


def api_paths():
    return re.findall(r'route\("(/api/[^"<]+)"', inspect.getsource(WebServer))


def chart_values():
    schema = json.loads((ROOT / "deploy/helm/forwarder/values.schema.json").read_text())
    del schema["properties"]["config"]  # its keys are the config's
    return config_keys(schema, "chart ")


def served(agent):
    [trial, *_] = wait_for(
        lambda: [t for t in json.loads(agent.get("/api/v1/trials"))["trials"] if t["metrics"]]
    )
    wait_for(lambda: agent.series("training_metric"))
    wait_for(lambda: json.loads(agent.get("/api/v1/parameters"))["parameters"])
    yield from (f"route {path}" for path in api_paths())
    for route in "/", "/healthz", "/readyz", "/metrics":
        assert agent.get(route)
        yield f"route {route}"
    for route in ROUTES:
        answer = json.loads(agent.get(f"/api/v1/{route.format(id=trial['id'])}"))
        yield from fields_of(f"route /api/v1/{route}", answer)
        for key in {"experiments", "parameters", "sources", "sinks"} & answer.keys():
            yield from fields_of(f"route /api/v1/{route} {key}", answer[key][0])
    [line] = wait_for(
        lambda: [e for e in read_jsonl(agent.folder / "logs.jsonl") if "rank" in e["record"]]
    )
    yield from fields_of("log", line)
    for family in text_string_to_metric_families(agent.get("/metrics")):
        for sample in family.samples if not family.name.startswith("process_") else ():
            yield f"series {sample.name}"
            yield from (f"series {sample.name} {label}" for label in sample.labels)


def test_the_public_names_are_exactly_the_pinned_ones(forwarder, tmp_path):
    shutil.copytree(CASES / "ray" / "finished", tmp_path / "ray")
    (tmp_path / "ranks.log").write_text("[rank1]: hello\n")
    sources = {
        "tune": {"type": "ray_tune", "path": tmp_path / "ray"},
        "none": {"type": "file", "path": tmp_path / "none"},
        "ranks": {"type": "file", "path": tmp_path / "ranks.log"},
    }
    names = {
        *commands(),
        *config_keys(config_schema()),
        *chart_values(),
        *python_api(),
        *(f"entry-point forwarder.{section}" for section in BUILT_IN),
        *(f"cause {field}" for field in Cause.__struct_fields__),
        *(f"cause kind={kind}" for kind in get_args(CauseKind)),
        *record_fields(),
        *served(forwarder(sources=sources, processors={"p": {"type": "redact"}}).start()),
        *(f"series {pod_series.PREFIX}{name}" for name in pod_series.HELP),
        *(f"series training_jobs_{event}_total" for event in get_args(Event)),
        f"series {STALLED_SERIES}",
        *sample_labels(),
        # Only a DaemonSet has these, so cluster tests read them.
        "series forwarder_expected_nodes",
        "series forwarder_is_leader",
        "series training_operator_is_leader",
        *(
            f"annotation {value}"
            for name, value in (vars(kube_names) | vars(options)).items()
            if name.endswith("_ANNOTATION")
        ),
    }
    (tmp_path / "names.txt").write_text("".join(f"{name}\n" for name in sorted(names)))
    pinned = set(PINNED.read_text().splitlines())
    assert pinned - names == set(), "these were released, and must keep working"
    assert names - pinned == set(), f"if these are meant to be public, copy {tmp_path}/names.txt"
