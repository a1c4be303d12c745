"""What a spectrum does for the run of Cobaya that builds it, whatever the sampler."""

from pathlib import Path

from cobaya import mpi
from cobaya.model import Model

from cobaya_pps.bridge.internals import current_run, store_functions_whole
from cobaya_pps.bridge.run.blocks import check_blocks
from cobaya_pps.io import files


def start_run(model: Model) -> None:
    """Check the run's blocks, and clear what described a chain that it replaces."""
    if (run := current_run()) is None:
        return
    is_resumed = bool(run.output) and run.output.is_resuming()
    if not is_resumed:
        check_blocks(run.info)
    if run.output:
        store_functions_whole(model)
        if not (is_resumed or run.is_minimising) and mpi.is_main_process():
            earlier = descriptions(run.prefix)
            files.refuse_overwrite(earlier, run.output.force)
            for path in earlier:
                path.unlink()


def descriptions(prefix: str) -> list[Path]:
    """The files that `report` and `verify` have written of the chain at `prefix`."""
    report, verified = files.output_paths(prefix, "report.", "verify.json")
    kinds = (".json", ".txt", ".tex", ".pdf", ".png")
    return [
        path
        for path in sorted(verified.parent.glob("*"))
        if path == verified or (path.name.startswith(report.name) and path.suffix in kinds)
    ]
