"""Runs a sampler in chunks until its draws meet the stopping rule."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxsurv.inference.checkpoint import Checkpoint
from jaxsurv.inference.device import Plan
from jaxsurv.inference.diagnostics import Diagnostics, diagnose
from jaxsurv.inference.stopping import Rule, Verdict
from jaxsurv.inference.trace import Trace
from jaxsurv.progress import INTERRUPTED, Stages

CHUNK = 25  # draws that stay on the device before they are fetched
MOST_DRAWS = 5000  # for each chain, unless the target ESS needs more
MOST_ADAPTATIONS = 3
_SLOW = 10  # a run that needs this many times its length again is better spent adapting


class Sampler(Protocol):
    plan: Plan
    chains: int
    superchains: int

    @property
    def warming(self) -> bool: ...
    def warm_up(self) -> None: ...
    def draw(self) -> tuple[dict[str, Any], dict[str, Any]]: ...
    def adapt_again(self, diverged: bool) -> None: ...
    def snapshot(self) -> Any: ...
    def restore(self, snapshot: Any) -> None: ...


class Run(NamedTuple):
    trace: Trace
    diagnostics: Diagnostics
    problems: tuple[str, ...]
    adaptations: int


class Runner:
    """`names` labels the trace's values. With `draws`, each chain makes that many, converged or not."""

    def __init__(self, sampler: Sampler, names: list[str], ess: float, draws: int | None, stages: Stages):
        self.sampler, self.names, self.draws, self.stages = sampler, names, draws, stages
        self.rule = Rule(ess, sampler.superchains)
        self.limit = draws or max(MOST_DRAWS, int(40 * ess / sampler.chains))
        # R-hat cannot reach its limit sooner, and chains that are judged too early can pass by luck.
        self.first_check = draws or max(25 if sampler.superchains else 200, int(ess / sampler.chains))
        self.trace, self.next_check, self.adaptations = Trace.empty(), self.first_check, 0
        self._pending: list[tuple[dict[str, Any], dict[str, Any]]] = []
        self._suspects, self._discarded = np.zeros(0, int), Trace.empty()

    def run(self, checkpoint: Checkpoint | None = None) -> Run:
        """Nothing here depends on the clock, so a run that resumes ends with the same draws."""
        if checkpoint and (saved := checkpoint.read("state")):
            snapshot, self.trace, self.next_check, self.adaptations, self._suspects = saved
            self.sampler.restore(snapshot)
            self.stages.note(f"resuming with {self.trace.draws} draws a chain")
        try:
            while (run := self._advance()) is None:
                if checkpoint and checkpoint.due():
                    self._save(checkpoint)
        except KeyboardInterrupt:
            self._collect()
            self.trace = self.trace if self.trace.draws else self._discarded
            if not self.trace.draws:
                raise
            found, verdict = self._judge(np.arange(len(self.names)))
            return Run(self.trace, found, (INTERRUPTED, *verdict.problems), self.adaptations)
        if checkpoint:
            self._save(checkpoint)
        return run

    def _save(self, checkpoint: Checkpoint) -> None:
        self.stages.enter("writing")
        state = self.sampler.snapshot(), self.trace, self.next_check, self.adaptations, self._suspects
        checkpoint.write("state", state)

    def _advance(self) -> Run | None:
        if self.sampler.warming:
            self.stages.enter("warm-up")
            self.sampler.warm_up()
        elif self.trace.draws < self.next_check:
            self.stages.enter("sampling", f"{self.trace.draws} draws in each of {self.sampler.chains} chains")
            for draw in range(self.trace.draws, min(self.trace.draws + CHUNK, self.next_check)):
                report, statistics = self.sampler.draw()
                if not draw:
                    self.trace = Trace.expecting(report, self.first_check)
                self._pending.append((self.trace.wanted(report, draw), statistics))
            self._collect()
        else:
            self.stages.enter("diagnostics")
            return self._check()
        return None

    def _collect(self) -> None:
        if self._pending:
            self.trace, self._pending = self.trace.extended(self.sampler.plan.fetch(self._pending)), []

    def _judge(self, columns: np.ndarray) -> tuple[Diagnostics, Verdict]:
        values = self.trace.values[:, :, columns]
        found = diagnose(values, self.sampler.superchains)
        names = [self.names[column] for column in columns]
        return found, self.rule.judge(names, values, found, self.trace.statistics["diverging"])

    def _check(self) -> Run | None:
        draws = self.trace.draws
        # The parameters that failed last time are likely to again, and are far cheaper to check than all.
        verdict = self._judge(self._suspects)[1] if len(self._suspects) and draws < self.limit else None
        if verdict is None or not verdict.problems:
            found, verdict = self._judge(np.arange(len(self.names)))
            self._suspects = np.union1d(np.argsort(found.r_hat)[-8:], np.argsort(np.minimum(*found[:2]))[:8])
            faulty = verdict.diverged or verdict.stuck
            retry = faulty and self.adaptations < MOST_ADAPTATIONS
            if not verdict.problems or (draws >= self.limit and not retry):
                return Run(self.trace, found, verdict.problems, self.adaptations)
        self.stages.note(f"after {draws} draws a chain, {'; '.join(verdict.problems)}")
        slow = verdict.shortfall > _SLOW and draws >= 200 and not self.draws
        if (verdict.diverged or verdict.stuck or slow) and self.adaptations < MOST_ADAPTATIONS:
            self.sampler.adapt_again(verdict.diverged or verdict.stuck)
            self._discarded = self.trace
            self.trace, self.next_check, self.adaptations = (
                Trace.empty(),
                self.first_check,
                self.adaptations + 1,
            )
        else:
            growth = np.clip(verdict.shortfall**0.5, 1.1, 1.5)
            self.next_check = min(int(np.ceil(growth * draws)), self.limit)
        return None
