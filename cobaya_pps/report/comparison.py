"""The comparison of models as users call it, with its tables."""

from pathlib import Path

from cobaya_pps.bridge.guest import public
from cobaya_pps.components import inputs
from cobaya_pps.components.comparison import Comparison, compare_models
from cobaya_pps.inference.goodness import leading
from cobaya_pps.io import files
from cobaya_pps.report.text import for_latex


@public
def compare(
    *sources: inputs.Source,
    output: str | Path | None = None,
    packages_path: str | None = None,
    force: bool = False,
) -> Comparison:
    """Fit several models of the same data, and give their AIC, BIC and evidence.

    Parameters
    ----------
    sources
        Cobaya inputs: dictionaries or YAML files.
    output
        If given, write ``OUTPUT.compare.json``, ``.txt`` and ``.tex``.
    force
        Replace those files.
    """
    paths = files.output_paths(output, "compare.json", "compare.txt", "compare.tex")
    with files.writing(paths, force):
        result = compare_models(sources, packages_path)
        if paths:
            files.write_json(paths[0], result.summary())
            files.write_text(paths[1], as_text(result) + "\n")
            files.write_text(paths[2], as_latex(result) + "\n")
    return result


def as_text(result: Comparison) -> str:
    """A row for each model, then any notes."""
    rows = [
        ["model", "chi2", "PTE", "parameters", "effective", "AIC", "BIC", "ln evidence"],
        *_rows(result),
    ]
    width = max(len(row[0]) for row in rows)
    lines = [f"{row[0]:{width}}" + "".join(f"{cell:>13}" for cell in row[1:]) for row in rows]
    lines += [f"{one.name}: {one.note}" for one in result.models if one.note]
    return "\n".join(leading(result.warnings) + ["SIMULATED data"] * result.simulated + lines)


def as_latex(result: Comparison) -> str:
    """The same table, as a ``tabular``."""
    title = "model" + " (simulated data)" * result.simulated
    lines = [
        r"\begin{tabular}{lrrrrrrr}",
        rf"{title} & $\chi^2$ & PTE & $p$ & $p_\mathrm{{eff}}$ & AIC & BIC & $\ln Z$ \\ \hline",
        *(
            " & ".join(["{" + for_latex(name) + "}", *cells]) + r" \\"
            for name, *cells in _rows(result)
        ),
        r"\end{tabular}",
    ]
    return "\n".join(lines)


def _rows(result: Comparison) -> list[list[str]]:
    def cell(value: float | None) -> str:
        return "-" if value is None else f"{value:.1f}"

    return [
        [
            " ".join(one.name.split()),
            cell(one.chi2),
            "-" if one.pte is None else f"{one.pte:.3f}",
            str(one.n_params),
        ]
        + [cell(value) for value in (one.dof, one.aic, one.bic, one.ln_evidence)]
        for one in result.models
    ]
