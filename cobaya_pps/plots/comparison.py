"""The table of a comparison of models, in text and in LaTeX."""

from cobaya_pps.analysis.goodness import leading
from cobaya_pps.plots.text import for_latex
from cobaya_pps.workflows.comparison import Comparison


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
