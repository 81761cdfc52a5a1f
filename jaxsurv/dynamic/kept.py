"""The draws at which the random terms were kept too."""

from dataclasses import dataclass

import numpy as np

from jaxsurv.draws import Draws


@dataclass(frozen=True, eq=False)
class Kept:
    """The chains are joined."""

    parameters: dict[str, np.ndarray]
    latents: dict[str, np.ndarray]  # (draw, unit)

    @classmethod
    def of(cls, draws: Draws) -> "Kept":
        stride = max((latent.stride for latent in draws.latents.values()), default=1)
        return cls(
            {name: a[:, ::stride].reshape(-1, *a.shape[2:]) for name, a in draws.parameters.items()},
            {name: a.values.reshape(-1, a.values.shape[2]) for name, a in draws.latents.items()},
        )

    def __len__(self) -> int:
        return len(next(iter(self.parameters.values())))

    def __getitem__(self, part: slice | np.ndarray) -> "Kept":
        return Kept(*({name: a[part] for name, a in d.items()} for d in (self.parameters, self.latents)))

    def thinned(self, most: int) -> "Kept":
        return self[:: -(-len(self) // most)]

    def mean(self) -> "Kept":
        """One draw at the posterior mean. A range's is geometric, since it may have no other."""
        means = {name: values.mean(0, keepdims=True) for name, values in self.parameters.items()}
        for name in means.keys() & {f"{term}.range" for term in self.latents}:
            means[name] = np.exp(np.log(self.parameters[name]).mean(keepdims=True))
        return Kept(means, {name: a.mean(0, float, keepdims=True) for name, a in self.latents.items()})
