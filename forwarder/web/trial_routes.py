"""Answers the routes about experiments, trials and curves."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, cast

import msgspec
import orjson
from werkzeug import Response
from werkzeug.exceptions import BadRequest, Forbidden, NotFound

from forwarder.component.base import Component
from forwarder.component.runtime import Runtime
from forwarder.config import Address, Secret
from forwarder.model.times import SECOND
from forwarder.sinks.trial_table import TrialTableSink
from forwarder.trials.catalog import Catalog, Row
from forwarder.trials.curve_view import CurveView
from forwarder.trials.export import csv_lines
from forwarder.trials.gathering import Gathering
from forwarder.trials.node import Lookup, Question
from forwarder.trials.query import Column, Query
from forwarder.trials.record import Goal
from forwarder.trials.selection import Selection, select
from forwarder.trials.settings import TrialsConfig
from forwarder.trials.views import (
    columns_view,
    curves_view,
    experiment_view,
    parameters_view,
    trial_view,
)
from forwarder.web.peers import Peers
from forwarder.web.requests import Request, json_response
from forwarder.web.tensorboard.routes import TensorBoards
from forwarder.web.viewers import OPERATOR
from forwarder.web.visible import VisibleNodes

_RANKING = ("objective", "goal")
_SCOPE = ("experiment", "namespace", *_RANKING)
_FILTERS = ("status", "search", "where", "filter")
_CURVES = (
    "metric",
    "points",
    "attempts",
    "steps",
    "smoothing",
    "from_step",
    "to_step",
    "from_time",
    "to_time",
)
_MAX_COMPARED = 24  # parameters
_LAST_STEP = 9e18
_LAST_TIME = 9e9
_EVERYTHING = 10**9
_TRIALS_PER_LOOKUP = 500


class TrialRoutes:
    def __init__(
        self,
        config: TrialsConfig,
        runtime: Runtime,
        components: Callable[[], list[Component]],
        address: Address,
        token: Secret | None,
    ) -> None:
        sink = next(each for each in components() if isinstance(each, TrialTableSink))
        self._local = sink.node
        self._peers = Peers(self._local, config.peers, runtime.cluster, address.port, token)
        self._nodes = Gathering(self._peers, sink.context)
        self.boards = TensorBoards(config.tensorboard, runtime, components, self._nodes)

    def close(self) -> None:
        self.boards.close()

    def experiments(self, request: Request) -> Response:
        request.allow_only(*_SCOPE)
        catalog = self._catalog(request)
        views = [
            experiment_view(each) | {"tensorboard": self.boards.url(each.name, each.namespace)}
            for each in catalog.experiments(_query(request))
        ]
        return _reply({"experiments": views}, catalog)

    def trials(self, request: Request) -> Response:
        request.allow_only(*_SCOPE, *_FILTERS, "id", "sort", "limit", "offset", "format", "column")
        offset = request.number("offset", 0, 0, _EVERYTHING)
        limit = request.number("limit", _EVERYTHING, 0, _EVERYTHING)
        catalog = self._catalog(request)
        rows, hints = _select(request, catalog, replace(_query(request), lists_columns=True))
        if ids := set(request.args.getlist("id")):
            if unlisted := ids - {row.trial.id for row in rows}:  # they may have been merged away
                ids |= {heir.id for heir in catalog.look_up(list(unlisted))[0].values()}
            rows = [row for row in rows if row.trial.id in ids]
        if offset >= len(rows) > 0:
            hints.append(f"the offset is past the end, since {len(rows)} trials match")
        batches = _whole_trials(catalog, rows[offset : offset + limit])
        if request.choice("format", "json", "csv") == "csv":
            lines = csv_lines(chain.from_iterable(batches), _csv_columns(request, catalog))
            headers = {"Content-Disposition": "attachment; filename=trials.csv"}
            return Response("".join(lines), headers=headers, mimetype="text/csv")
        listed = b",".join(orjson.dumps(batch)[1:-1] for batch in batches if batch)
        body = {"trials": orjson.Fragment(b"[%b]" % listed), "total": len(rows), "hints": hints}
        return _reply(body | {"columns": columns_view(catalog.columns)}, catalog)

    def parameters(self, request: Request) -> Response:
        request.allow_only(*_SCOPE, *_FILTERS)
        catalog, query = self._catalog(request), replace(_query(request), sort="rank")
        if len(catalog.experiments(replace(query, lists_columns=True))) > 1:
            raise BadRequest("scores compare within one experiment; give experiment and namespace")
        varying = catalog.columns.varying()
        query.columns = [Column("params", name) for name in varying[:_MAX_COMPARED]]
        rows, hints = _select(request, catalog, query)
        if len(varying) > _MAX_COMPARED:
            hints.append(f"these are {_MAX_COMPARED} of the {len(varying)} parameters that vary")
        return _reply(parameters_view(rows, query.columns) | {"hints": hints}, catalog)

    def trial(self, request: Request, id: str) -> Response:
        request.allow_only(*_CURVES, *_RANKING)
        catalog = self._catalog(request)
        trials, curves = catalog.look_up([id], *_wanted_curves(request))
        if (trial := trials.get(id)) is None:
            silent = f", or be on {', '.join(catalog.silent)}" if catalog.silent else ""
            raise NotFound(
                f"there is no trial {id!r}; it may have left the table{silent}. "
                "Ids are in /api/v1/trials",
            )
        query = _query(request)
        query.experiment, query.namespace = trial.experiment, trial.namespace
        rows = (row for experiment in catalog.experiments(query) for row in experiment.rows)
        view = trial_view(trial, next((row for row in rows if row.trial.id == trial.id), None))
        return _reply(view | {"curves": curves_view(curves.get(id, {}))}, catalog)

    def curves(self, request: Request) -> Response:
        request.allow_only("trial", *_CURVES)
        if not (ids := request.args.getlist("trial")):
            raise BadRequest("no trial is named; give each one's id as trial=ID")
        catalog = self._catalog(request)
        _, curves = catalog.look_up(ids, *_wanted_curves(request))
        return _reply({"curves": {id: curves_view(each) for id, each in curves.items()}}, catalog)

    def nodes(self, request: Request) -> Response:
        request.allow_only()
        _, silences = self._peers.ask(Lookup(ids=[]))
        unreachable = msgspec.to_builtins(silences)
        return json_response({"peers": self._peers.names(), "unreachable": unreachable})

    def answer_peer(self, request: Request) -> Response:
        if request.viewer is not OPERATOR:
            raise Forbidden("this route is for other forwarders; use /api/v1/trials")
        try:
            question: Question = msgspec.msgpack.decode(request.get_data(), type=Question)
        except msgspec.DecodeError as error:
            raise BadRequest(f"{error}; this route is for other forwarders") from None
        answer = msgspec.msgpack.encode(self._local.answer(question))
        return Response(answer, mimetype="application/msgpack")

    def _catalog(self, request: Request) -> Catalog:
        return Catalog(VisibleNodes(self._nodes, request.viewer.may_see))


def _query(request: Request) -> Query:
    return Query(
        experiment=request.text("experiment"),
        namespace=request.text("namespace"),
        statuses=request.args.getlist("status"),
        search=request.text("search") or "",
        sort=request.text("sort") or "start_time",
        objective=request.text("objective"),
        goal=cast(Goal | None, request.text("goal")),
    )


def _select(request: Request, catalog: Catalog, query: Query) -> Selection:
    return select(catalog, query, request.text("filter") or "", request.args.getlist("where"))


def _whole_trials(catalog: Catalog, rows: list[Row]) -> Iterator[list[dict[str, Any]]]:
    """The rows' trials in their JSON form, a few hundred at a time to bound memory."""
    for start in range(0, len(rows), _TRIALS_PER_LOOKUP):
        part = {row.trial.id: row for row in rows[start : start + _TRIALS_PER_LOOKUP]}
        trials, _ = catalog.look_up(list(part))
        yield [trial_view(trials[id], row) for id, row in part.items() if id in trials]


def _csv_columns(request: Request, catalog: Catalog) -> list[Column]:
    chosen = [Column.parse(text) for text in request.args.getlist("column")]
    if None in chosen:
        raise BadRequest("a column is not understood; write params.NAME or metrics.NAME")
    return list(filter(None, chosen)) or catalog.columns.all()


def _wanted_curves(request: Request) -> tuple[int, list[str], CurveView]:
    def between(name: str, most: float, unit: int) -> tuple[int, int] | None:
        first = request.decimal(f"from_{name}", -most, -most, most)
        last = request.decimal(f"to_{name}", most, first, most)
        return None if (first, last) == (-most, most) else (int(first * unit), int(last * unit))

    view = CurveView(
        all_attempts=request.choice("attempts", "last", "all") == "all",
        counted=request.choice("steps", "reported", "counted") == "counted",
        smoothing=request.decimal("smoothing", 0, 0, 0.999),
        steps=between("step", _LAST_STEP, 1),
        times_ns=between("time", _LAST_TIME, SECOND),
    )
    return request.number("points", 1000, 4, 100_000), request.args.getlist("metric"), view


def _reply(body: dict[str, Any], catalog: Catalog) -> Response:
    return json_response(body | {"unreachable": msgspec.to_builtins(list(catalog.silent.values()))})
