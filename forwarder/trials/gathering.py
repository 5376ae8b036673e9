"""Makes one consistent view out of the answers of all nodes, and of Katib's own Trials."""

import sqlite3
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy

import msgspec
from msgspec.structs import replace

from forwarder.component.context import Context
from forwarder.trials.katib_trials import KatibTrials, mark_superseded
from forwarder.trials.node import Answer, Lookup, Nodes, Question, Silence, Survey, surveyed

_ROSTER_KEY = "roster"
_REMEMBER_FOR = 30 * 86400
_MAX_ROSTER = 10_000
_IDS_OF_EXPERIMENT = 3  # enough to notice that a peer has come back under another instance


class Holding(msgspec.Struct, frozen=True, array_like=True):
    """That a peer had trials of an experiment when it was last asked. It is stored."""

    instance: str
    experiment: str
    namespace: str
    ids: tuple[str, ...]
    day: int


class Gathering:
    """`nodes` gives this node's answer first."""

    def __init__(self, nodes: Nodes, context: Context) -> None:
        self._nodes, self._context = nodes, context
        cluster = context.runtime.cluster
        self._katib = KatibTrials(cluster, context.runtime.processors) if cluster else None
        self._lock = threading.Lock()
        self._roster: set[Holding] = context.load(_ROSTER_KEY, set[Holding]).get(_ROSTER_KEY, set())

    def ask(self, question: Question) -> tuple[list[Answer], list[Silence]]:
        if isinstance(question, Survey):
            answers, silences = self._ask(question)
            partial = self._missing_experiments(question, answers)
            return [*answers, self._from_katib(question, answers, partial)], silences
        plain_ids = list(dict.fromkeys(id.partition("-")[0] for id in question.ids))
        answers, silences = self._ask(replace(question, ids=plain_ids))
        heirs = {old: new for answer in answers for old, new in answer.heirs.items()}
        if heirs:  # the heir may have parts on other nodes
            ids = list(dict.fromkeys(heirs.get(id, id) for id in plain_ids))
            answers, silences = self._ask(question := replace(question, ids=ids))
        return [
            *answers,
            replace(self._from_katib(question, answers, set()), heirs=heirs),
        ], silences

    def _ask(self, question: Question) -> tuple[list[Answer], list[Silence]]:
        answers, silences = self._nodes.ask(question)
        answers = list({answer.instance: answer for answer in answers}.values())
        # A run's id comes from its path, and two machines can each have a run at one path.
        counts = Counter(t.id for a in answers for t in a.trials if t.kind in ("events", "file"))
        for answer in answers[1:] if counts and max(counts.values()) > 1 else ():
            suffix = f"-{answer.instance[:8]}"
            _rename(answer, lambda id, suffix=suffix: id + suffix if counts[id] > 1 else id)
        return answers, silences

    def _from_katib(
        self, question: Question, answers: list[Answer], partial: set[tuple[str, str]]
    ) -> Answer:
        """Gives the nodes' trials Katib's word on them, and returns those that no node has."""
        known = {trial.id: trial for answer in answers for trial in answer.trials}
        ids = set(question.ids) if isinstance(question, Lookup) else None
        others = []
        listed = self._katib.trials() if self._katib and ids != set() else []
        mark_superseded(known.values(), listed)
        for trial in listed:
            if ours := known.get(trial.id):
                ours.tuner_status, ours.tuner_score = trial.tuner_status, trial.tuner_score
            elif isinstance(question, Survey) and question.experiment in (None, trial.experiment):
                others.append(deepcopy(trial))
                if trial.tuner_status:
                    partial.add((trial.experiment, trial.namespace))
            elif ids and trial.id in ids:
                others.append(deepcopy(trial))
        answer = (
            surveyed(others, question) if isinstance(question, Survey) else Answer(trials=others)
        )
        return replace(answer, instance="katib", partial=partial)

    def _missing_experiments(self, survey: Survey, answers: list[Answer]) -> set[tuple[str, str]]:
        """Those of which a peer had trials, if that peer is silent now or has left."""
        today = int(time.time()) // 86400
        held = defaultdict(list)
        for answer in answers[1:]:
            for trial in answer.trials:
                held[answer.instance, trial.experiment, trial.namespace].append(trial.id)
        present = {answer.instance for answer in answers}
        file_ids = {t.id for a in answers for t in a.trials if not t.namespace}
        with self._lock:
            kept = {
                each
                for each in self._roster
                if (today - each.day) * 86400 < _REMEMBER_FOR
                and not (survey.experiment in (None, each.experiment) and each.instance in present)
                and not file_ids.issuperset(each.ids)
            }
            fresh = (Holding(*k, tuple(ids[:_IDS_OF_EXPERIMENT]), today) for k, ids in held.items())
            roster = set(sorted(kept.union(fresh), key=lambda each: -each.day)[:_MAX_ROSTER])
            if roster != self._roster:
                self._roster = roster
                with suppress(sqlite3.Error):  # on a full disk, trials can still be shown
                    self._context.save({_ROSTER_KEY: roster})
        return {(each.experiment, each.namespace) for each in kept if each.instance not in present}


def _rename(answer: Answer, new_id: Callable[..., str]) -> None:
    for trial in answer.trials:
        trial.id = new_id(trial.id)
    answer.matches = set(map(new_id, answer.matches))
    answer.curves = {new_id(id): curves for id, curves in answer.curves.items()}
    answer.resumed = {(new_id(id), name) for id, name in answer.resumed}
