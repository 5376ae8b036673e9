"""The configuration's JSON Schema, for editors, made from the classes that validate it."""

from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from forwarder.agent.registry import BUILT_IN, Section, component_class
from forwarder.config import Settings
from forwarder.config.sections import Config

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{"}
_SCALARS: dict[Any, Schema] = {
    str: {"title": "text", "type": ["string", "number", "boolean"]},
    Path: {"title": "path", "type": "string"},
    int: {"title": "integer", "anyOf": [{"type": "integer"}, _VARIABLE]},
    float: {"title": "number", "anyOf": [{"type": "number"}, _VARIABLE]},
    bool: {"title": "boolean", "anyOf": [{"type": "boolean"}, _VARIABLE]},
    NoneType: {"title": "null", "type": "null"},
    Any: {},
}


def config_schema() -> Schema:
    schema = _schema_of(Config)
    for section in BUILT_IN:
        schema["properties"][section]["additionalProperties"] = _component_schema(section)
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema, "title": "forwarder"}


def _component_schema(section: Section) -> Schema:
    """The schema of any component. A type that may be a plug-in's can have any keys."""
    cases = []
    for name in BUILT_IN[section]:
        own = _schema_of(component_class(section, name).Config)
        own["properties"] = {"type": {"const": name}, **own["properties"]}
        cases.append({"if": {"properties": {"type": {"const": name}}}, "then": own})
    type_key = {"type": "string", "examples": list(BUILT_IN[section])}
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": type_key},
        "allOf": cases,
    }


def _schema_of(kind: Any) -> Schema:
    origin, args = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return {**_schema_of(args[0]), "description": args[1].description}
    if origin in (Union, UnionType):
        options = [_schema_of(option) for option in args]
        title = " or ".join(option["title"] for option in options if option["title"] != "null")
        return {"title": title, "anyOf": options}
    if origin is Literal:
        title = ", ".join(f"`{choice}`" for choice in args)
        return {"title": title, "anyOf": [{"enum": list(args)}, _VARIABLE]}
    if origin in (list, tuple):
        item = _schema_of(args[0])
        return {
            "title": f"list of {item['title']}",
            "anyOf": [{"type": "array", "items": item}, item],
        }
    if origin is dict:
        return {"title": "map", "type": "object", "additionalProperties": _schema_of(args[1])}
    if kind in _SCALARS:
        return dict(_SCALARS[kind])
    return _section_schema(kind) if issubclass(kind, Settings) else dict(kind.SCHEMA)


def _section_schema(kind: type[Settings]) -> Schema:
    properties, required = {}, []
    for field in msgspec.structs.fields(kind):
        properties[field.encode_name] = schema = _schema_of(field.type)
        default = field.default
        if field.required:
            required.append(field.encode_name)
        elif not isinstance(default, Settings | NoneType) and default is not msgspec.NODEFAULT:
            schema["default"] = default if type(default) in (bool, int, float) else _plain(default)
    title = {"Rule": "rule", "ClientTls": "TLS client", "ServerTls": "TLS server"}
    return {
        "title": title.get(kind.__name__, "section"),
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _plain(default: Any) -> Any:
    return [str(item) for item in default] if isinstance(default, tuple) else str(default)
