"""The model's mathematics in plain NumPy and SciPy. Nothing here imports jaxsurv."""

import numpy as np
from scipy import integrate, optimize, special, stats
from scipy.spatial.distance import cdist

KERNELS = [
    ("exponential", None),
    ("matern32", None),
    ("matern52", None),
    ("gaussian", None),
    ("spherical", None),
    ("powered_exponential", 0.5),
    ("powered_exponential", 1.9),
]


def correlation(name, power, r):
    """At distance over range `r`. The Matern kernels come from their general Bessel form."""
    if name.startswith("matern"):
        nu = int(name[-2]) / 2
        x = np.sqrt(2 * nu) * np.maximum(r, 1e-12)
        return 2 ** (1 - nu) / special.gamma(nu) * x**nu * special.kv(nu, x)
    if name == "spherical":
        return np.where(r < 1, 1 - 1.5 * r + 0.5 * r**3, 0)
    return np.exp(-(r ** {"exponential": 1, "gaussian": 2}.get(name, power)))


class HalfT:
    def __init__(self, df, scale):
        self.law = stats.t(df, scale=scale)

    def logpdf(self, x):
        return np.log(2) + self.law.logpdf(x)

    def ppf(self, q):
        return self.law.ppf((1 + q) / 2)


_LAWS = {
    "normal": stats.norm,
    "student_t": stats.t,
    "cauchy": stats.cauchy,
    "exponential": lambda rate: stats.expon(scale=1 / rate),
    "half_normal": lambda sd: stats.halfnorm(scale=sd),
    "half_student_t": HalfT,
    "half_cauchy": lambda scale: stats.halfcauchy(scale=scale),
    "lognormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
    "gamma": lambda shape, rate: stats.gamma(shape, scale=1 / rate),
    "inverse_gamma": lambda shape, scale: stats.invgamma(shape, scale=scale),
    "beta": stats.beta,
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "loguniform": stats.loguniform,
}


def arguments(text):
    return [float(number) for number in text.partition("(")[2].rstrip(")").split(",")]


def law(text):
    return _LAWS[text.partition("(")[0]](*arguments(text))


def log_scale_density(text, power, log_x):
    """The log-density of log x, when x^power has the prior `text`."""
    return law(text).logpdf(np.exp(power * log_x)) + power * log_x + np.log(abs(power))


def frailty_integral(events, log_hazard, variance, derivatives=False):
    """log E exp(events Z - exp(log_hazard + Z)), and if asked its derivatives in log_hazard and variance."""

    def slope(z):
        return events - np.exp(min(log_hazard + z, 700)) - z / variance

    low = -abs(log_hazard) - 100
    peak = optimize.brentq(slope, low, events * variance + 1, xtol=1e-14 * variance, maxiter=2000)
    expected = np.exp(log_hazard + peak)
    width = (expected + 1 / variance) ** -0.5

    def fall(u):  # of the log integrand, `u` widths from its peak
        dz = width * u
        return events * dz - expected * np.expm1(min(dz, 500)) - dz * (peak + dz / 2) / variance

    ends = [sign * next(2.0**k for k in range(2, 60) if fall(sign * 2.0**k) < -45) for sign in (-1, 1)]

    def integral(weight):
        def integrand(u):
            return weight(u) * np.exp(fall(u))

        return integrate.quad(integrand, *ends, points=[-2, 0, 2], epsabs=1e-10, epsrel=1e-9, limit=200)[0]

    mass = integral(lambda u: 1)
    value = events * peak - expected - peak**2 / (2 * variance)
    value += np.log(mass * width / np.sqrt(2 * np.pi * variance))
    if not derivatives:
        return value
    first = integral(lambda u: np.expm1(width * u)) / mass
    second = integral(lambda u: np.expm1(width * u) ** 2) / mass
    mean = expected * (1 + first)
    # Price's theorem: the derivative of E f(Z) in the variance is E f''(Z) / 2.
    return value, -mean, ((events - mean) ** 2 + expected**2 * (second - first**2) - mean) / 2


def exposures(time, cuts):
    return np.clip(time[:, None] - cuts[:-1], 0, np.diff(cuts))


def exit_intervals(time, cuts):
    return (time[:, None] > cuts[1:-1]).sum(1)


def log_likelihood(log_hazard, time, event, cuts, frailty_variance=None):
    """By subject. `log_hazard` is (subject, interval), without the individual frailty."""
    at_exit = log_hazard[np.arange(len(time)), exit_intervals(time, cuts)]
    cumulative = np.sum(exposures(time, cuts) * np.exp(log_hazard), axis=1)
    if frailty_variance is None:
        return event * at_exit - cumulative
    pairs = zip(event, cumulative, strict=True)
    return event * at_exit + [frailty_integral(d, np.log(h), frailty_variance) if h else 0 for d, h in pairs]


def walk(path, variance, ticks):
    """log p(path[1:] | path[0]), from the joint normal law of a Brownian motion."""
    clock = np.cumsum(ticks)
    return stats.multivariate_normal.logpdf(path[1:] - path[0], cov=variance * np.minimum.outer(clock, clock))


def field(values, variance, field_range, places, name="exponential", power=None):
    omega = correlation(name, power, cdist(places, places) / field_range) + 1e-6 * np.eye(len(places))
    return stats.multivariate_normal.logpdf(values, cov=variance * omega)


def gradient(function, x, step=1e-5):
    """By central differences."""
    x = np.asarray(x, float)
    moves = step * np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([(function(x + move) - function(x - move)) / (2 * step) for move in moves], x.shape)


def lattice(side):
    """The edges between the cells of a square."""
    cells = np.arange(side**2).reshape(side, side)
    return np.c_[
        np.r_[cells[1:].ravel() - side, cells[:, 1:].ravel() - 1],
        np.r_[cells[1:].ravel(), cells[:, 1:].ravel()],
    ]


def icar_covariance(regions, edges, scale):
    """The pseudoinverse of each component's Laplacian, and 1 for an island."""
    adjacency = np.zeros((regions, regions))
    adjacency[edges[:, 0], edges[:, 1]] = adjacency[edges[:, 1], edges[:, 0]] = 1
    reach, covariance = np.eye(regions) + adjacency > 0, np.eye(regions)
    for _ in range(regions.bit_length()):
        reach = reach.astype(float) @ reach > 0
    for members in np.unique(reach, axis=0):
        if members.sum() > 1:
            links = adjacency[np.ix_(members, members)]
            inverse = np.linalg.pinv(np.diag(links.sum(1)) - links, 1e-10, hermitian=True)
            covariance[np.ix_(members, members)] = inverse / stats.gmean(np.diag(inverse)) ** scale
    return covariance
