"""Every command at a small size, the usual one and ten times that, beside its floor.

No example file uses these settings. Name some of `PARTS` on the command line to run only those.
"""

from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path

import cobaya
import floors
from common import run, run_parts, target
from jobs import DATA, FIGURES, LMAX, Job, measure, model

import cobaya_pps
from cobaya_pps.models import inputs


@cache
def set_up(path: Path) -> float:
    with inputs.build_model(inputs.load(path), quiet=True) as built:
        return floors.set_up(built)


def pps(name: str, *args: object, output: Path) -> list[object]:
    return ["cobaya-pps", name, *args, "-o", output, "-f"]


def sampling(folder: Path, path: Path, floor: Callable[..., float]) -> Job:
    root = folder / path.stem
    line = ["cobaya-run", path, "-o", root, "-f"]
    return Job(line, lambda: cobaya.run(str(path), output=str(root), force=True)[1], floor)


@cache
def chain(folder: Path, bins: int, rows: int) -> Path:
    sampler = {"cobaya_pps.HMC": {"min_ess": 10**9, "max_samples": rows, "seed": 0}}
    path = model(folder, bins, sampler=sampler)
    cobaya.run(str(path), output=str(folder / path.stem), force=True)
    return folder / path.stem


def start(folder: Path) -> None:
    cost = min(run("cobaya-pps", "--help", cache=folder / "cache").wall for _ in range(5))
    target("cobaya-pps --help, seconds", cost, at_most=0.2)

    def make(_: int) -> Job:
        texts = [path.read_text() for path in cobaya_pps.copy_examples(folder / "first")]
        numbers = count()
        return Job(
            ["cobaya-pps", "init", folder / "second"],
            lambda: cobaya_pps.copy_examples(folder / f"copy{next(numbers)}"),
            lambda _: floors.seconds(
                lambda: [(folder / f"{i}").write_text(text) for i, text in enumerate(texts)], 1e-9
            ),
            "argparse",
        )

    measure(folder, "`init`", [1], make)


def fit(folder: Path) -> None:
    def make(knots: int) -> Job:
        path, out = model(folder, knots, "SplinePPS"), folder / "out"
        return Job(
            pps("fit", path, output=out),
            lambda: cobaya_pps.fit(path, output=out, force=True),
            lambda best: set_up(path) + best.iterations * floors.solve(DATA, knots),
        )

    measure(folder, "`fit`, knots", [6, 30, 300], make)


def hmc(folder: Path) -> None:
    def make(bins: int) -> Job:
        path = model(folder, bins, sampler={"cobaya_pps.HMC": {"min_ess": 600, "seed": 0}})

        def floor(sampler) -> float:
            last = sampler.progress[-1]
            gradient = 2 * floors.product(DATA, bins) + 2 * floors.product(bins, bins)
            row = (
                last.tally.gradients / last.samples * gradient
                + floors.empty_step(bins)
                + floors.text(bins)
            )
            return set_up(path) + floors.modes(DATA, bins) + last.samples * row

        return sampling(folder, path, floor)

    measure(folder, "`HMC`, bins", [12, 100, 1000], make)


def mcmc(folder: Path) -> None:
    def make(ess: int) -> Job:
        sampler = {"cobaya_pps.MCMC": {"min_ess": ess, "seed": 0}}
        path = model(folder, 6, "SplinePPS", sampler=sampler)
        step = floors.empty_step(6) + floors.product(DATA, 6)
        return sampling(folder, path, lambda done: set_up(path) + done.n_steps_raw * step)

    measure(folder, "`MCMC`, effective samples", [100, 600, 6000], make)


def report(folder: Path) -> None:
    def make(bins: int, rows: int) -> Job:
        root = chain(folder, bins, rows)

        def floor(found) -> float:
            shown = min(bins, 7)
            panels = [1, 2, 6, 20, shown * (shown + 1) // 2] + [2] * bool(found.chains[0].beside)
            reading = floors.text(rows * bins, read=True)
            return set_up(root.with_suffix(".yaml")) + reading + sum(map(floors.figure, panels))

        def call() -> object:
            return cobaya_pps.make_report(root, force=True)

        return Job(pps("report", root, output=root), call, floor, f"{FIGURES}, getdist.plots")

    measure(folder, "`report`, bins", [12, 100, 1000], lambda bins: make(bins, 1500))
    measure(folder, "`report`, rows", [300, 3000, 30_000], lambda rows: make(12, rows))


def verify(folder: Path) -> None:
    def make(samples: int) -> Job:
        root = chain(folder, 12, 3000)
        # The cosmology is fixed, so each sample costs CAMB only its sum over k.
        return Job(
            pps("verify", root, "-n", samples, output=root),
            lambda: cobaya_pps.verify(root, samples=samples),
            lambda _: set_up(root.with_suffix(".yaml")) + samples * floors.sums(LMAX),
        )

    measure(folder, "`verify`, samples", [5, 50, 500], make)


def reweight(folder: Path) -> None:
    def make(rows: int) -> Job:
        root, out = chain(folder, 12, rows), folder / "moved"
        return Job(
            pps("reweight", root, "-s", 3.3, output=out),
            lambda: cobaya_pps.reweight(root, 3.3, output=out, force=True),
            lambda _: floors.text(21 * rows, read=True) + floors.text(21 * rows),
        )

    measure(folder, "`reweight`, rows", [300, 3000, 30_000], make)


def cv(folder: Path) -> None:
    def make(bins: int) -> Job:
        path, out = model(folder, bins), folder / "out"

        def floor(curve) -> float:
            fits = len(curve.strengths) * 2 * floors.solve(DATA, bins)  # A step, and the leverages.
            return set_up(path) + floors.modes(DATA, bins) + fits + floors.figure(2)

        def call() -> object:
            return cobaya_pps.cross_validate(path, output=out, force=True)

        return Job(pps("cv", path, output=out), call, floor, FIGURES)

    measure(folder, "`cv`, bins", [15, 150, 1500], make)


def compare(folder: Path) -> None:
    def make(models: int) -> Job:
        paths, out = [model(folder, 4 + i, "SplinePPS") for i in range(models)], folder / "out"
        return Job(
            pps("compare", *paths, output=out),
            lambda: cobaya_pps.compare(*paths, output=out, force=True),
            lambda _: sum(map(set_up, paths)),
        )

    measure(folder, "`compare`, models", [1, 2, 20], make)


def deconvolve(folder: Path) -> None:
    def make(bins: int, mocks: int) -> Job:
        path, out = model(folder, bins, deconvolve={"mocks": mocks}), folder / f"bins{bins}"

        def floor(_: object) -> float:
            # Three Newton steps for each mock, and one product for each that calibrates the scan.
            products = floors.product(DATA, bins, 1000) / 1000 * (6 + 4) * mocks
            figures = sum(map(floors.figure, (1, 6, 2, 2, 3, 2)))
            skies = floors.draws(DATA) * 5 * mocks
            return set_up(path) + floors.modes(DATA, bins) + products + skies + figures

        def call() -> object:
            return cobaya_pps.deconvolve(path, output=out, force=True)

        return Job(pps("deconvolve", path, output=out), call, floor, FIGURES)

    def together(bins: int) -> Job:
        results, out = [folder / f"bins{bins}"] * 3, folder / "out"
        return Job(
            pps("overlay", *results, output=out),
            lambda: cobaya_pps.overlay(*results, output=out, force=True),
            lambda _: floors.figure(),
            "matplotlib.figure",
        )

    measure(folder, "`deconvolve`, bins", [30, 300, 3000], lambda bins: make(bins, 500))
    measure(folder, "`deconvolve`, mocks", [100, 1000, 10_000], lambda mocks: make(120, mocks))
    measure(folder, "`overlay`, bins", [30, 300, 3000], together)


def simulate(folder: Path) -> None:
    def make(skies: int) -> Job:
        path, out = model(folder, 6, "SplinePPS"), folder / f"skies{skies}"
        numbers = skies * (4 * 899 + 5 * 511) + 4 * 899 * 449 + 3 * 511 * 255
        return Job(
            pps("simulate", path, "-n", skies, output=out),
            lambda: cobaya_pps.simulate(path, output=out, force=True, mocks=skies),
            lambda _: set_up(path) + floors.text(numbers),
        )

    measure(folder, "`simulate`, skies", [10, 100, 1000], make)


PARTS = (start, fit, hmc, mcmc, report, verify, reweight, cv, compare, deconvolve, simulate)

if __name__ == "__main__":
    run_parts(PARTS)
