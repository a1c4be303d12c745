"""The `MCMC` component."""

from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.conventions import OutPar
from cobaya.log import LoggedError
from cobaya.samplers.mcmc import MCMC as CobayaMCMC

from cobaya_pps import checks
from cobaya_pps.arrays import Array
from cobaya_pps.bridge import internals
from cobaya_pps.bridge.bases.component import logged
from cobaya_pps.bridge.bases.smoothness import WIGGLE
from cobaya_pps.bridge.best_fit import FitResult, NotConverged, fit_model
from cobaya_pps.bridge.funnel import Funnel
from cobaya_pps.bridge.run.stored_rows import BURN_IN, check_last_row, prepare_to_resume
from cobaya_pps.inference.chains import effective_samples
from cobaya_pps.parallel import blas_threads

_FUNNEL_SHARE = 0.25
_CHECKS_TO_DOUBLE = 20


class MCMC(CobayaMCMC):
    r"""
    Cobaya's Metropolis sampler \cite{Lewis:2002ah,Lewis:2013hha}, started from the penalised best
    fit with its covariance and stopped at a number of effective samples.
    """

    min_ess: float
    start: str
    blocking: Any
    covmat: Any
    Rminus1_stop: float

    _at_resume_prefer_new = internals.prefer_new(CobayaMCMC, "min_ess")
    _at_resume_prefer_old = (*CobayaMCMC._at_resume_prefer_old, "start")

    def initialize(self) -> None:
        self._fitted: Array | None = None
        with logged(self):
            self.min_ess = checks.number("min_ess", self.min_ess, above=0)
            checks.choice("start", self.start, ("fit", "ref"))
        if self.start == "fit" and not self.output.is_resuming():
            try:
                self._start_from(fit_model(self.model))
            except ValueError as error:
                if isinstance(error, NotConverged):  # It still beats a draw from wide priors.
                    self._start_from(error.best)
                where = "where the fit ended" if isinstance(error, NotConverged) else "`ref`"
                self.mpi_warning("Starting from %s, without a best fit. %s", where, error)
                # The record must show that this chain has a burn-in to drop.
                internals.record_option(self, "start", "ref")
        prepare_to_resume(self.output)
        super().initialize()
        with logged(self):
            check_last_row(self.model, self.collection)
        self._funnel = Funnel.of(self.model)
        if WIGGLE in self.model.prior.params and (self.drag or not self._funnel):
            raise LoggedError(
                self.log,
                "A sampled `strength` mixes only with `drag: false`, and with every node sampled "
                "itself, not fixed or derived.",
            )
        if self.oversample_thin:
            # A step moves along one direction, so a row for each would say little and cost much.
            point = self.current_point
            point.output_thin = max(point.output_thin, self.model.prior.d())

    def initial_proposal_covmat(self, auto_params: Any = None) -> tuple[Array, Array]:
        """Parameters that a given ``covmat`` lacks take the fit's covariance among themselves."""
        covariance, lacking = super().initial_proposal_covmat(auto_params)
        if self._fitted is not None:
            covariance[np.ix_(lacking, lacking)] = self._fitted[np.ix_(lacking, lacking)]
        return covariance, lacking

    def set_proposer_blocking(self) -> None:
        if not (self.blocking or self.drag):
            power = max(self.oversample_power, 0.4)
            blocks, factors = self.model.get_param_blocking_for_sampler(oversample_power=power)
            if (count := list(factors).count(1)) > 1 or len(factors) == 1:
                # With an emulator P(k) is little faster than the cosmology. Steps that move them
                # together follow a curved degeneracy twice as fast, and keep within its domain.
                slow = {name for block in blocks[:count] for name in block}
                fast = [[int(f), list(b)] for f, b in zip(factors, blocks, strict=True)][count:]
                self.blocking = [[1, [p for p in self.model.prior.params if p in slow]], *fast]
        super().set_proposer_blocking()

    def get_new_sample_metropolis(self) -> bool:
        rng = internals.generator(self)
        if not self._funnel or rng.random() > _FUNNEL_SHARE:
            return bool(super().get_new_sample_metropolis())
        current, covariance = self.current_point, self.proposer.get_covariance()
        trial, ln_jacobian = self._funnel.move(current.values, covariance, rng)
        found = self.model.logposterior(trial)
        weighted = found.logpost + self.temperature * ln_jacobian
        accepted = bool(self.metropolis_accept(weighted, current.logpost))
        self.process_accept_or_reject(accepted, trial, found)
        return accepted

    def run(self) -> None:
        with blas_threads(self.model.prior.d()):
            super().run()

    def check_convergence_and_learn_proposal(self) -> None:
        wanted = self.Rminus1_stop
        if self._least_ess() < self.min_ess:
            self.Rminus1_stop = 0
        super().check_convergence_and_learn_proposal()
        self.Rminus1_stop = wanted
        # Each check reads the whole chain, so at a fixed interval their cost would be quadratic.
        if len(self.collection) >= _CHECKS_TO_DOUBLE * self.learn_every.value:
            self.learn_every.value *= 2

    def converge_info_changed(self, old_info: dict[str, Any], new_info: dict[str, Any]) -> bool:
        changed = old_info.get("min_ess") != new_info.get("min_ess")
        return changed or bool(super().converge_info_changed(old_info, new_info))

    @classmethod
    def _get_desc(cls, info: Any = None) -> str:
        return str(cls.__doc__)

    def _start_from(self, best: FitResult) -> None:
        self.mpi_info("Best fit: chi2 = %.2f after %d steps.", best.chi2, best.iterations)
        for warning in best.warnings * best.misfit:
            self.mpi_warning("%s", warning)
        self._fitted = best.covariance
        if self.covmat is None or (isinstance(self.covmat, str) and self.covmat.lower() == "auto"):
            self.covmat, self.covmat_params = best.covariance, best.sampled
        # Cobaya draws from this until the posterior is not zero. Parallel chains start apart.
        conditional = np.diag(np.linalg.inv(best.covariance)) ** -0.5
        widths = conditional * (1 if mpi.more_than_one_process() else 0.01)
        bounds = self.model.prior.bounds()
        centres = np.clip(
            [best.params[name] for name in best.sampled],
            bounds[:, 0] + 3 * np.minimum(widths, np.diff(bounds)[:, 0] / 6),
            bounds[:, 1] - 3 * np.minimum(widths, np.diff(bounds)[:, 0] / 6),
        )
        self.model.prior.set_reference(
            {
                name: {"dist": "norm", "loc": centre, "scale": width}
                for name, centre, width in zip(best.sampled, centres, widths, strict=True)
            }
        )

    def _least_ess(self) -> float:
        collection = self.collection
        names = [*collection.sampled_params, *collection.derived_params]
        first = round(BURN_IN * len(collection)) + 1 if self.start == "ref" else 0
        rows = mpi.gather(collection.data[[OutPar.weight, *names]].to_numpy(dtype=float)[first:])
        least = None
        if mpi.is_main_process():
            ess = effective_samples([part[:, 1:] for part in rows], [part[:, 0] for part in rows])
            least = float(ess.min()) if np.isfinite(ess[: self.model.prior.d()]).all() else 0.0
            self.log.info(
                " - Effective samples: %.0f of %g (least for %s)",
                least,
                self.min_ess,
                names[ess.argmin()],
            )
        return float(mpi.share(least))
