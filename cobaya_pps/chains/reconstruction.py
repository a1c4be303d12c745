"""What a chain says of P(k) and of the CMB spectra, as arrays."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from cobaya.conventions import get_chi2_name
from cobaya.model import Model

from cobaya_pps.analysis.goodness import Goodness, assess
from cobaya_pps.arrays import ALL_SPECTRA, BB, Array, dense, stretches
from cobaya_pps.boltzmann.sampling import DISTANCE
from cobaya_pps.bridge.adapters import as_bands
from cobaya_pps.bridge.bases.cmb import CmbComponent, has_mock_data
from cobaya_pps.bridge.bases.component import find_all
from cobaya_pps.bridge.bases.nodes import NodeTheory
from cobaya_pps.bridge.bases.smoothness import LN_STRENGTH
from cobaya_pps.bridge.bases.spectrum import spectrum_theory
from cobaya_pps.bridge.boltzmann.provided import LENSED
from cobaya_pps.bridge.data_sets import data_sets
from cobaya_pps.bridge.external import external_likelihoods
from cobaya_pps.bridge.parameters import input_values
from cobaya_pps.bridge.run.stored_rows import check_row
from cobaya_pps.chains.chain import Chain
from cobaya_pps.components.fast_cl import FastCl
from cobaya_pps.components.smoothness import Smoothness
from cobaya_pps.inference.chains import systematic_picks
from cobaya_pps.likelihoods.base import Measurement
from cobaya_pps.models import inputs
from cobaya_pps.spectrum.coverage import feature_width

LEVELS = (0.025, 0.16, 0.5, 0.84, 0.975)
"""The quantiles of every band and table."""

K_REFERENCE = 0.002
"""The k_0 of the spectral index of Sealfon et al., in 1/Mpc."""

_LEAST_SIGNAL_TO_NOISE = 2.0
_MANY_NODES = 60
_SAME_INPUTS = 5.0  # Another release of CAMB differs by less, and an emulator from CAMB.


@dataclass(frozen=True)
class Reconstruction:
    """The posterior of the spectrum. Bands have one row for each of `LEVELS`.

    Attributes
    ----------
    power, index, slope
        Bands at `k` of P, of 1 + ln(P/P_0)/ln(k/k_0), and of 1 + dln P/dln k.
    prior_dominated
        Where the band reflects the prior or the model's form more than the data.
    node_k, node_power
        The knots or bins, and the band of P there. A template has none.
    truth
        The true P, index and slope of a mock sky, if they are known.
    fits
        Each measured spectrum, with the ``dl`` of the chain's most probable sample.
    strength
        Of the penalty, or 0. If it is sampled, the one whose prior has the chain's mean variance.
    feature_width
        That of the narrowest bump or dip that the band holds; infinite if it holds none, and None
        for a template or a model that does not fit.
    goodness
        Of the most probable sample.
    """

    name: str
    k: Array
    power: Array
    index: Array
    slope: Array
    prior_dominated: Array
    node_k: Array
    node_power: Array
    truth: Array | None
    fits: list[tuple[Measurement, Array]]
    simulated: bool
    strength: float
    feature_width: float | None
    goodness: Goodness

    def prior_dominated_ranges(self) -> list[list[float]]:
        """``[k_low, k_high]`` of each stretch that is prior-dominated."""
        return stretches(self.k, self.prior_dominated)


def reconstruct(chain: Chain, packages_path: str | None = None) -> Reconstruction:
    """Evaluate the spectrum of `chain` over its samples. This runs CAMB once."""
    info = inputs.without_emulator(chain.info)
    with inputs.build_model(info, packages_path, quiet=True) as model:
        theory = spectrum_theory(model)
        spectrum = theory.spectrum(model)
        x = chain[list(model.parameterization.sampled_params())]
        best = int(np.argmin(chain["minuslogpost"]))
        check_best_row(model, chain, best)
        fits = _best_spectra(model, x[best])
        node_k, ends = np.empty(0), np.log([5e-5, 0.3])
        if isinstance(theory, NodeTheory) and theory.nodes.curve.size > 1:
            node_k, ends = theory.nodes.curve.k, theory.nodes.curve.edges[[0, -1]]
        ln_k = np.linspace(ends[0] + 1e-3, ends[1] - 1e-3, max(400, 2 * spectrum.basis.size))
        picks = systematic_picks(chain.weights, min(4000, 2_000_000 // len(ln_k) + 200))
        samples = np.array([input_values(model, theory.inputs, point) for point in x[picks]])
        curves = _curves(lambda at: spectrum.at(at)(samples), ln_k)
        power, index, slope = (np.quantile(curve, LEVELS, axis=0) for curve in curves)
        unseen = _signal_to_noise(model, fits, ln_k) < _LEAST_SIGNAL_TO_NOISE
        if len(node_k) > _MANY_NODES:
            # Narrow bins always owe their detail to the prior, so only a vast band is marked.
            vague = np.log(power[3] / power[1]) > 2
        else:
            vague = _prior_share(model, chain, samples, ln_k) > 0.5
        truths = [sky.truth for sky in find_all(model, CmbComponent) if sky.truth]
        strength, width, goodness = 0.0, None, _goodness(model, chain, best)
        if isinstance(theory, NodeTheory):
            penalty = None
            for smoothness in find_all(model, Smoothness):
                penalty, strength = smoothness.penalty(model), _strength(smoothness, chain)
            errors = np.log(power[3] / power[1]) / 2
            if not goodness.misfit:
                width = feature_width(theory.nodes, penalty, strength, ln_k, errors)
        return Reconstruction(
            name=chain.name,
            k=np.exp(ln_k),
            power=power,
            index=index,
            slope=slope,
            prior_dominated=unseen | vague,
            node_k=node_k,
            node_power=np.quantile(spectrum.power(samples, node_k), LEVELS, axis=0),
            truth=np.array(_curves(truths[0], ln_k)) if truths else None,
            fits=fits,
            simulated=has_mock_data(model),
            strength=strength,
            feature_width=width,
            goodness=goodness,
        )


def _goodness(model: Model, chain: Chain, best: int) -> Goodness:
    """At the row `best`. The mean chi-squared exceeds its own by the parameters that it fits."""
    columns = {name: chain[get_chi2_name(name)] for name in model.likelihood if name != "one"}
    at_best = data_sets(model, {name: column[best] for name, column in columns.items()})
    means = {name: np.average(column, weights=chain.weights) for name, column in columns.items()}
    pairs = zip(data_sets(model, means), at_best, strict=True)
    fitted = sum(mean.chi2 - one.chi2 for mean, one in pairs if one.size)
    return assess(at_best, float(np.clip(fitted, 0, len(chain.sampled))))


def _curves(power: Callable[[Array], Array], ln_k: Array) -> tuple[Array, Array, Array]:
    """P, the index about `K_REFERENCE`, and the local slope, of a function from ln k to P."""
    step, reference = 1e-4, np.log([K_REFERENCE])
    here = power(ln_k)
    slope = 1 + np.log(power(ln_k + step) / power(ln_k - step)) / (2 * step)
    far = np.abs(ln_k - reference) > step
    index = 1 + np.log(here / power(reference)) / np.where(far, ln_k - reference, 1)
    return here, np.where(far, index, slope), slope


def _best_spectra(model: Model, x: Array) -> list[tuple[Measurement, Array]]:
    """The data of each likelihood that shows them, with its model at the sampled point `x`."""
    shown = [(part.core, part.nuisance, part.lensed) for part in find_all(model, CmbComponent)]
    for other in external_likelihoods(model):
        if other.product and (bands := as_bands(other)):
            shown.append((bands, other.params, other.product == LENSED))
    if shown and not np.isfinite(model.loglike(x, return_derived=False)):
        raise ValueError("The model gives a zero likelihood at the chain's most probable sample.")
    fits = []
    for core, nuisance, lensed in shown:
        cls = (model.provider.get_Cl if lensed else model.provider.get_unlensed_Cl)(True)
        dl = np.array([cls[name] for name in ALL_SPECTRA[: max(core.n_spectra, 3)]])
        core = core.given(dict(zip(nuisance, input_values(model, nuisance, x), strict=True)))
        fits += [(measurement, dl) for measurement in core.measurements(dl)]
    return fits


def _signal_to_noise(model: Model, fits: list[tuple[Measurement, Array]], ln_k: Array) -> Array:
    """Of the data at l = k `DISTANCE`, over one e-fold about each of `ln_k`."""
    parts = [(m.ell, dl[m.spectrum, m.ell] ** 2 / m.variance) for m, dl in fits if m.spectrum < BB]
    for other in external_likelihoods(model):
        if other.reads and not (other.product and as_bands(other)):
            # Its errors are not known; take cosmic variance over its range.
            ell = np.arange(2, max(other.reads.values()) + 1)
            parts.append((ell, ell + 0.5))
    total = np.zeros(len(ln_k))
    for ell, squares in parts:
        accumulated, place = np.append(0, np.cumsum(squares)), np.log(ell / DISTANCE)
        low, high = (np.searchsorted(place, ln_k + shift) for shift in (-0.5, 0.5))
        total += accumulated[high] - accumulated[low]
    return np.sqrt(total)


def _strength(smoothness: Smoothness, chain: Chain) -> float:
    if smoothness.sampled:
        return float(1 / np.average(np.exp(-chain[LN_STRENGTH]), weights=chain.weights))
    return float(smoothness.strength)


def _prior_share(model: Model, chain: Chain, samples: Array, ln_k: Array) -> Array:
    """The part of the posterior variance at each of `ln_k` that is owed to the prior.

    With covariance C and prior precision Q, the Gaussian identity C = C F C + C Q C splits the
    variance between the data's noise and the prior. Q holds the penalty and the bounds.
    """
    theory = spectrum_theory(model)
    if not isinstance(theory, NodeTheory):
        return np.zeros(len(ln_k))
    names = theory.own_inputs
    variances = dict(zip(model.prior.params, (pdf.var() for pdf in model.prior.pdf), strict=True))
    precision = np.diag([1 / variances.get(name, np.inf) for name in names])
    for smoothness in find_all(model, Smoothness):
        precision += 2 * _strength(smoothness, chain) * dense(smoothness.penalty(model).matrix)
    curve = theory.nodes.curve.matrix(ln_k)
    along = curve @ np.atleast_2d(np.cov(samples[:, : len(names)].T))
    variance = np.sum(along * dense(curve), axis=1)
    return np.sum(along @ precision * along, axis=1) / np.maximum(variance, 1e-300)


def check_best_row(model: Model, chain: Chain, best: int) -> None:
    """`check_row`, for the most probable row of a chain and its model without any emulator."""
    blocks = inputs.blocks(chain.info, "theory", FastCl).values()
    allowed = max(
        [_SAME_INPUTS, *(10 * block["tolerance"] for block in blocks if block["emulate"])]
    )
    columns = list(chain.collections[0].data.columns)
    check_row(model, {name: chain[name][best] for name in columns}, allowed)
