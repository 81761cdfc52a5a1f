"""Fixed-length HMC in many chains at once, with its warm-up."""

from typing import Any, NamedTuple

import numpy as np

from jaxsurv.inference.frame import Frame
from jaxsurv.inference.integrator import MOST_STEPS, Splitting
from jaxsurv.inference.kernel import Kernel, Outcome, State
from jaxsurv.inference.window import Window

# Below the first, chains stick in the tails of a weakly identified sd. The next is taken after divergences.
ACCEPTANCE_TARGETS = (0.92, 0.96, 0.98, 0.993)
NESTED_FROM = 128  # chains
SUPERCHAINS = 8
_WINDOWS = (15, 40, 70, 25)  # draws; the frame is refitted after all but the first and the last
_LONGEST_STEP = 1.0
_SHORT_SHARE = 0.1
# With fewer coordinates one stiff direction sets the step, and with fewer steps the quadrature gains nothing.
_LOBATTO_COORDINATES, _LOBATTO_STEPS = 4000, 4
_QUARTER_TURN = np.pi / 2  # takes a standard normal to an independent draw


class Tuning(NamedTuple):
    iteration: int = 0
    window: int = 0  # len(_WINDOWS) once warm-up is over
    age: int = 0  # of the window
    stretch: int = 1  # of all windows
    caution: int = 0  # an index into ACCEPTANCE_TARGETS
    step_size: float = 0.25
    length: float = _QUARTER_TURN


class Progress(NamedTuple):
    """All that the sampler needs to go on."""

    tuning: Tuning
    frame: Frame
    state: tuple[np.ndarray, ...]
    window: Window
    accepted: np.ndarray  # (chain,): the summed acceptance in this window


class HMC:
    """Every chain takes the same number of steps, so none waits for another."""

    def __init__(self, kernel: Kernel, start: Frame | Progress, seed: int) -> None:
        """`start` is a frame to warm up in, or the progress of an earlier run on the same target."""
        self.kernel, self.plan, self.seed, self.chains = kernel, kernel.plan, seed, kernel.chains
        self.superchains = SUPERCHAINS if self.chains >= NESTED_FROM and self.chains % SUPERCHAINS == 0 else 0
        if isinstance(start, Progress):
            self.restore(start)
        else:
            self.tuning = Tuning()
            self._scatter(start)

    def _scatter(self, frame: Frame) -> None:
        starts = np.random.default_rng(self.seed).normal(
            size=(self.superchains or self.chains, len(frame.shift))
        )
        if self.superchains:  # nested R-hat needs shared starts that lie far apart
            starts[:, frame.dense] *= 1.5
        starts = np.repeat(starts, self.chains // len(starts), axis=0)
        for _ in range(20):
            self._enter(frame, starts)
            _, values, gradients = self.plan.fetch(self.state)
            # A start far out in a curved posterior can be so steep that no step leaves it.
            if not (steep := ~(np.mean(gradients**2, axis=1) < 25) | ~np.isfinite(values)).any():
                break
            starts[steep] *= 0.7

    def _enter(self, frame: Frame, positions: np.ndarray) -> None:
        self.frame, self._placed = frame, self.plan.shared(frame)
        self.state = self.kernel.start(positions, self._placed)
        self.window, self.accepted = Window.empty(frame), np.zeros(self.chains)

    def _move(self) -> tuple[Outcome, int, np.ndarray]:
        tuning = self.tuning
        random = np.random.default_rng([self.seed, 1 + tuning.iteration])
        length = tuning.length * (0.6 + 0.8 * (tuning.iteration * 0.6180339887 % 1))
        # Rounding at random keeps the mean step near `step_size`, even when there are few steps.
        steps = int(np.clip(length / tuning.step_size + random.random(), 1, MOST_STEPS))
        size = min(length / steps, 1.25 * tuning.step_size)
        # An occasional short step frees a chain from a stiff corner.
        sizes = size * np.where(random.random(self.chains) < _SHORT_SHARE, 0.4, 1)
        keys = random.integers(2**32, size=(self.chains, 2), dtype=np.uint32)
        many = len(self.frame.shift) > _LOBATTO_COORDINATES and steps >= _LOBATTO_STEPS
        splitting = Splitting.lobatto(steps) if many else Splitting.even(steps)
        self.state, outcome = self.kernel.transition(keys, self.state, sizes, splitting, self._placed)
        self.tuning = tuning._replace(iteration=tuning.iteration + 1)
        return outcome, steps, sizes

    @property
    def warming(self) -> bool:
        return self.tuning.window < len(_WINDOWS)

    def warm_up(self) -> None:
        """One draw of warm-up."""
        outcome = self._move()[0]
        draw = self.plan.jit(Window.of_draw)(self._placed, self.state.position, self.state.logdensity_grad)
        acceptance, draw = self.plan.fetch((outcome.acceptance, draw))
        tuning, acceptance, self.window = self.tuning, np.nan_to_num(acceptance), self.window.joined(draw)
        self.accepted = self.accepted + acceptance
        target = ACCEPTANCE_TARGETS[tuning.caution]
        error = np.clip((acceptance.mean() - target) / np.sqrt(1 - target), -1.5, 1)
        gain = 1.0 / (tuning.age + 1 + 2 * tuning.window) ** 0.6
        step_size = float(np.clip(tuning.step_size * np.exp(gain * error), 1e-4, _LONGEST_STEP))
        self.tuning = tuning._replace(age=tuning.age + 1, step_size=step_size)
        if self.tuning.age >= _WINDOWS[tuning.window] * tuning.stretch:
            self._close_window(self.plan.fetch(self.state.position))

    def _close_window(self, positions: np.ndarray) -> None:
        tuning, frame, positions = self.tuning, self.frame, positions.copy()
        stuck = self.accepted < 0.05 * tuning.age
        for run in np.arange(self.chains).reshape(self.superchains or 1, -1):
            positions[run[stuck[run]]] = positions[run[np.argmax(self.accepted[run])]]
        window, length = tuning.window + 1, tuning.length
        if 1 < window < len(_WINDOWS):
            frame, widest = self.window.refit(frame)
            positions = frame.whiten(self.frame.points(positions))
            # A wide direction is also a curved one, which repays going a little further.
            length = _QUARTER_TURN * max(widest, 1) * float(np.clip(widest - 0.05, 1, 1.25))
            # A nearly Gaussian posterior does not repay another refit, least of all when draws are costly.
            if tuning.stretch == 1 and widest < (
                1.4 if self.plan.large else 1.2 if tuning.step_size > 0.7 else 0
            ):
                window = len(_WINDOWS) - 1
        self._enter(frame, positions)
        self.tuning = tuning._replace(window=window, age=0, length=length)

    def adapt_again(self, diverged: bool) -> None:
        """Go back into a longer warm-up, towards shorter steps if the chains `diverged`."""
        caution = min(self.tuning.caution + diverged, len(ACCEPTANCE_TARGETS) - 1)
        self.tuning = self.tuning._replace(window=1, age=0, stretch=self.tuning.stretch + 1, caution=caution)

    def draw(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The target's report of one draw, and the sampler's statistics. Both may still be on the device."""
        outcome, steps, sizes = self._move()
        statistics = {
            "diverging": outcome.divergent,
            "acceptance_rate": outcome.acceptance,
            "lp": self.state.logdensity,
            "step_size": sizes,
            "n_steps": np.full(self.chains, steps),
        }
        return self.kernel.report(self.state.position, self._placed), statistics

    def snapshot(self) -> Progress:
        return Progress(
            self.tuning, self.frame, tuple(self.plan.fetch(self.state)), self.window, self.accepted
        )

    def restore(self, progress: Progress) -> None:
        self.tuning, self.frame, state, self.window, self.accepted = progress
        self._placed, self.state = self.plan.shared(self.frame), self.plan.by_chain(State(*state))
