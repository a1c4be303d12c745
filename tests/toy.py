"""A response in closed form, and an emulator of it."""

import numpy as np

from cobaya_pps.boltzmann.library import CosmologyError
from cobaya_pps.boltzmann.runs import derived_names
from cobaya_pps.response.emulator import training as emulator
from cobaya_pps.response.emulator.domain import Coordinates, Domain
from cobaya_pps.response.exact import ExactKernels
from cobaya_pps.response.kernel import Kernel
from cobaya_pps.spectrum.nodes import NodeSpectrum
from cobaya_pps.spectrum.scale import Scale
from cobaya_pps.spectrum.spline import Spline


class Toy(ExactKernels):
    """A closed form in place of CAMB, to test training and caching in no time."""

    def __init__(self, knots=3, lmax=60, ripple=0.0, fails_above=np.inf, gain=1.0, **args):
        basis = NodeSpectrum(Spline(np.geomspace(1e-4, 0.1, knots)), Scale("P")).basis
        super().__init__(basis, lmax, args, ["w", "wa"])
        self.ripple, self.fails_above, self.gain = ripple, fails_above, gain

    def compute(self, args):
        w, wa = args["w"], args["wa"]
        if wa > self.fails_above:
            raise CosmologyError("no")
        phases = np.linspace(0, 2, 3 * len(self.grid.ell) * self.basis.size)
        values = 3 + np.sin(phases * w + wa) + self.ripple * np.sin(300 * w * wa)
        derived = dict.fromkeys(derived_names(), np.exp(w - wa))
        return Kernel(self.grid, self.gain * values.reshape(-1, self.basis.size), derived)


def relative_error(table, cosmologies, kernels):
    pairs = zip(cosmologies, kernels, strict=True)
    return np.sqrt(np.mean([(table.at(c).matrix / k.matrix - 1) ** 2 for c, k in pairs]))


def train_toy(exact, tolerance=3e-3, high=0.5, cache=None):
    corners = np.array([[-1.5, -0.5], [-0.5, high]])
    domain = Domain.around(Coordinates(exact.names, {}), corners)
    return emulator.train(exact, domain, relative_error, tolerance, ["H0"], cache)
