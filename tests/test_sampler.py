"""The integrator, the frame, the warm-up and the runner, on targets whose answers are known."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax.mcmc.integrators import IntegratorState
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_array_less
from scipy import stats

from jaxsurv.inference import runner, trace
from jaxsurv.inference.device import Plan
from jaxsurv.inference.diagnostics import diagnose
from jaxsurv.inference.frame import Frame, Skew
from jaxsurv.inference.hmc import HMC
from jaxsurv.inference.integrator import Splitting
from jaxsurv.inference.kernel import Kernel
from jaxsurv.inference.memory import Needs
from jaxsurv.inference.trace import PARAMETERS, WATCHED
from jaxsurv.inference.window import Window
from jaxsurv.progress import INTERRUPTED, Stages

pytestmark = pytest.mark.usefixtures("x64")

NAMES = list("abcde")


class Toy(eqx.Module):
    """Five coordinates: a normal or two, a banana on it, a log-gamma, a Student t and a logistic."""

    gap: np.ndarray  # the first coordinate's modes lie at plus and minus this
    wall: np.ndarray  # the last coordinate's density is zero above this

    def independent(self, x):
        return jnp.stack([x[0], 2 * (x[1] - 0.5 * x[0] ** 2 * (self.gap == 0)), x[2], x[3] / 3, x[4] - 1])

    def log_density(self, point):
        a, b, c, d, e = self.independent(point)
        sharpness = 1 + 30 * self.gap**2
        first = jnp.logaddexp(*(-sharpness * (a - mode) ** 2 / 2 for mode in (self.gap, -self.gap)))
        rest = -(b**2) / 2 + 3 * c - jnp.exp(c) - 4.5 * jnp.log1p(d**2 / 8) - e - 2 * jnp.logaddexp(0, -e)
        return jnp.where(e < self.wall, first + rest, -jnp.inf)

    def report(self, point):
        values = self.independent(point)
        return {PARAMETERS: values[:4], WATCHED: values[4:]}


LAWS = [stats.norm(), stats.norm(), stats.loggamma(3), stats.t(8), stats.logistic()]


def toy(gap=0.0, wall=np.inf):
    return Toy(np.array(gap), np.array(wall))


def plan(chains):
    return Plan.choose(Needs(1, 1, 1, 1, 1, 1, 1), chains)


def run_hmc(target, chains, ess=400, draws=None):
    sampler = HMC(Kernel(target, plan(chains)), Frame.identity(5, np.arange(4), 1), seed=1)
    return sampler, runner.Runner(sampler, NAMES, ess, draws, Stages()).run()


def flow(log_density, phase, size, splitting):
    position, momentum = jnp.split(phase, 2)
    start = IntegratorState(position, momentum, *jax.value_and_grad(log_density)(position))
    end = splitting.integrator(log_density, None)(start, size)
    return jnp.concatenate([end.position, end.momentum])


@jax.jit
def toy_flow(phase, size, splitting):
    arguments = toy().log_density, phase, size, splitting
    return flow(*arguments), jax.jacfwd(flow, 1)(*arguments)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.floats(0.01, 0.3), st.sampled_from([Splitting.even, Splitting.lobatto]))
def test_integrator_is_reversible_and_symplectic(seed, size, rule):
    phase, flip = np.random.default_rng(seed).normal(size=10), np.repeat([1, -1], 5)
    end, jacobian = jax.device_get(toy_flow(phase, size, rule(5)))
    assert np.abs(end - phase).max() > 0.01
    assert_allclose(flip * toy_flow(flip * end, size, rule(5))[0], phase, atol=1e-9)
    assert_allclose(np.linalg.det(jacobian), 1, atol=1e-9)
    form = np.kron([[0, 1], [-1, 0]], np.eye(5))
    assert_allclose(jacobian.T @ form @ jacobian, form, atol=1e-9)


def test_integrator_is_exact_for_a_standard_normal_and_second_order_otherwise():
    phase = np.random.default_rng(0).normal(size=10)
    quarter_turn = flow(lambda x: -x @ x / 2, phase, np.pi / 2, Splitting.even(1))
    assert_allclose(quarter_turn, np.r_[phase[5:], -phase[:5]], atol=1e-12)

    @jax.jit
    def energy_error(splitting):
        ends = phase, flow(toy().log_density, phase, 1 / splitting.steps, splitting)
        return jnp.subtract(*(x[5:] @ x[5:] / 2 - toy().log_density(x[:5]) for x in ends))

    assert_allclose(energy_error(Splitting.even(50)) / energy_error(Splitting.even(100)), 4, rtol=0.02)


def test_lobattos_kicks_err_less_when_many_coordinates_are_a_little_skewed():
    phase = np.random.default_rng(0).normal(size=2000)

    def each(x):
        return -(x**2) / 2 + 0.02 * x**3

    @jax.jit
    def energy_error(splitting):
        ends = phase, flow(lambda x: each(x).sum(), phase, 0.4, splitting)
        return jnp.std(jnp.subtract(*(x[1000:] ** 2 / 2 - each(x[:1000]) for x in ends)))

    assert energy_error(Splitting.lobatto(5)) < energy_error(Splitting.even(5)) / 2


def test_a_bent_frame_straightens_a_banana_and_can_be_inverted():
    random = np.random.default_rng(0)
    normal = random.normal(size=(2000, 5))
    # The second coordinate curves with the first. The third is not dense, and is wide.
    points = normal * [1, 0.5, 3, 1, 2] + np.outer(normal[:, 0] ** 2, [0, 0.5, 0, 0, 0]) + 1
    gradients = -normal / [1, 0.5, 3, 1, 2]
    gradients[:, 0] -= gradients[:, 1] * normal[:, 0]
    frame = Frame.identity(5, np.array([0, 1, 3, 4]), 1)
    frame = frame._replace(coupling=np.array([[0, 0, 0.1, 0, 0]]))

    def jacobians_of(frame, y):
        return jax.vmap(jax.jacfwd(lambda y: jax.device_put(frame)(y)[0]))(y)

    for _ in range(2):  # the second refit starts from a frame that is bent already
        y, window = frame.whiten(points), Window.empty(frame)
        slopes = np.einsum("np,npy->ny", gradients, jacobians_of(frame, y))
        for part in zip(np.split(y, 40), np.split(slopes, 40), strict=True):
            window = window.joined(jax.device_get(Window.of_draw(frame, *part)))
        frame = window.refit(frame)[0]

    assert frame.bend.any()
    for each in (frame._replace(skew=Skew(np.array([0.7]), np.array([1.2]), np.array([0.9]))), frame):
        y = each.whiten(points)
        mapped, log_volume = jax.vmap(jax.device_put(each))(y)
        assert_allclose(each.points(y), points, atol=1e-9)
        assert_allclose(mapped, points, atol=1e-9)
        assert np.ptp(np.linalg.slogdet(jacobians_of(each, y))[1] - log_volume) < 1e-9
    assert_allclose(y.mean(0), 0, atol=0.1)
    assert_allclose(np.cov(y.T), np.eye(5), atol=0.2)
    assert abs(np.corrcoef(y[:, 1], y[:, 0] ** 2)[0, 1]) < 0.2


@pytest.mark.parametrize("chains", [8, 128])
def test_recovers_a_non_gaussian_target(chains):
    sampler, run = run_hmc(toy(), chains, ess=6000)
    assert run.problems == ()
    assert sampler.superchains == (8 if chains == 128 else 0)
    assert np.min(run.diagnostics[:2]) >= 6000
    for level in (0.02, 0.2, 0.5, 0.8, 0.98):
        below = run.trace.values < [law.ppf(level) for law in LAWS]
        error = np.sqrt(level * (1 - level) / diagnose(below).ess_bulk)
        assert_array_less(np.abs(below.mean((0, 1)) - level), 4.5 * error)


@pytest.mark.parametrize("chains", [8, 128])
def test_separated_modes_do_not_converge(chains):
    run = run_hmc(toy(gap=1.0), chains, draws=100)[1]
    assert len(np.unique(np.sign(run.trace.values[:, :, 0].mean(1)))) == 2
    assert run.problems[0].startswith("nested R-hat is" if chains == 128 else "R-hat is")
    assert "for a," in run.problems[0]


def test_divergences_shorten_the_steps_and_are_reported_if_they_stay():
    smooth = run_hmc(toy(), 8, draws=200)[1]
    run = run_hmc(toy(wall=1.5), 8, draws=200)[1]
    assert run.adaptations == runner.MOST_ADAPTATIONS
    assert run.trace.draws == 200
    assert run.problems[-1].endswith("of 1600 draws diverged")
    assert run.trace.statistics["step_size"].mean() < smooth.trace.statistics["step_size"].mean()


class Scripted:
    """A sampler of independent normals, with faults to order. A latent vector repeats the draw's values."""

    def __init__(self, chains=4, superchains=0, diverge_until=0, stuck=False, interrupt_at=None):
        self.plan, self.chains, self.superchains = plan(chains), chains, superchains
        self.diverge_until, self.stuck, self.interrupt_at = diverge_until, stuck, interrupt_at
        self.random, self.warming, self.made, self.reasons = np.random.default_rng(0), True, [], []

    def warm_up(self):
        self._maybe_interrupt()
        self.warming = False

    def adapt_again(self, diverged):
        self.warming = True
        self.reasons.append(diverged)

    def _maybe_interrupt(self):
        if len(self.made) == self.interrupt_at:
            raise KeyboardInterrupt

    def draw(self):
        self._maybe_interrupt()
        values = self.random.normal(size=(self.chains, 5))
        if self.stuck:
            values[0] = 0
        self.made.append(values)
        diverging = np.full(self.chains, len(self.reasons) < self.diverge_until and len(self.made) % 10 == 0)
        return {PARAMETERS: values[:, :4], WATCHED: values[:, 4:], "gp": values}, {"diverging": diverging}

    def run(self, ess=400, draws=None):
        return runner.Runner(self, NAMES, ess, draws, Stages()).run()


def test_stops_soon_after_the_target_is_met():
    run = Scripted().run(ess=3000)
    assert run.problems == ()
    assert 3000 <= np.min(run.diagnostics[:2]) < 4500


def test_adapts_again_after_divergences_and_drops_the_old_draws():
    sampler = Scripted(diverge_until=1)
    run = sampler.run()
    assert (run.problems, run.adaptations, sampler.reasons) == ((), 1, [True])
    assert not run.trace.statistics["diverging"].any()
    assert_array_equal(run.trace.values, np.stack(sampler.made[-run.trace.draws :], axis=1))


@pytest.mark.parametrize("layout", [{}, {"chains": 128, "superchains": 8}], ids=["ordinary", "nested"])
def test_gives_up_on_a_stuck_chain(layout, monkeypatch):
    monkeypatch.setattr(runner, "MOST_DRAWS", 300)
    run = Scripted(stuck=True, **layout).run(ess=20)
    assert f"1 of {layout.get('chains', 4)} chains are stuck" in run.problems
    assert run.adaptations == runner.MOST_ADAPTATIONS


@pytest.mark.parametrize("count", [3, 25, 61])
def test_an_interrupt_keeps_the_draws_so_far(count):
    sampler = Scripted(interrupt_at=count)
    run = sampler.run()
    assert run.problems[0] == INTERRUPTED
    assert_array_equal(run.trace.values, np.stack(sampler.made, axis=1), strict=True)
    assert_array_equal(run.trace.latents["gp"], run.trace.values, strict=True)


def test_an_interrupt_before_any_draw_is_raised():
    with pytest.raises(KeyboardInterrupt):
        Scripted(interrupt_at=0).run()


def test_an_interrupt_while_adapting_again_keeps_the_last_draws():
    sampler = Scripted(diverge_until=1, interrupt_at=200)
    try:
        run = sampler.run()
    except KeyboardInterrupt:
        pytest.fail("All 200 draws of each chain were lost.")
    assert run.problems[0] == INTERRUPTED and "diverged" in run.problems[-1]
    assert_array_equal(run.trace.values, np.stack(sampler.made, axis=1))


@settings(max_examples=15)
@given(st.integers(210, 1000), st.integers(100, 4000))
def test_thinned_latents_stay_aligned_with_their_draws(draws, room):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "LATENT_VALUES", room)
        kept = Scripted().run(draws=draws).trace
    assert kept.draws == draws and kept.stride > 1
    assert_array_equal(kept.latents["gp"], kept.values[:, :: kept.stride], strict=True)
    assert kept.latents["gp"][..., 0].size >= trace.FEWEST_LATENT_DRAWS
