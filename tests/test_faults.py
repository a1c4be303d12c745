"""Kills, full disks, damaged files and runs that collide."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import cobaya
import numpy as np
import psutil
import pytest
from helpers import deconvolution_input, small_input
from toy import Toy

from cobaya_pps import deconvolve, fit, load_chain, load_deconvolution, simulate
from cobaya_pps.io import archives, files

TRAINING = """
import os, signal, sys, time
from pathlib import Path
import numpy as np
from toy import Toy, train_toy
folder = Path(sys.argv[1])
{}
result = train_toy(Toy(), 1e-4, cache=folder)
print(result.n_computed, result.n_runs, result.error)
"""


def start(code, *args, threads=1, before=()):
    environment = {"PYTHONPATH": str(Path(__file__).parent), "OMP_NUM_THREADS": str(threads)}
    return subprocess.Popen(
        [*before, sys.executable, "-c", code, *map(str, args)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def outcome(process):
    out, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return list(map(float, out.split()))


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("It never happened.")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def disk_with_room_for(size):
    """No file can grow past `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def unprivileged():
    """What to put before a command so that permissions bind it, as they do not bind root."""
    if os.geteuid():
        return []
    if not shutil.which("setpriv"):
        pytest.skip("As root this needs util-linux's setpriv.")
    return ["setpriv", "--bounding-set=-dac_override"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("stored") / "run"
    deconvolve(deconvolution_input(mocks=20, scan=False), output=prefix)
    return prefix


def test_a_kill_while_the_cache_is_written_keeps_the_runs_before_it(train, tmp_path):
    die = """
save = np.savez
def cut_short(file, **arrays):
    save(file, **arrays)
    if list(folder.glob("[!.]*.npz")):
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)
np.savez = cut_short
"""
    with start(TRAINING.format(die), tmp_path) as process:
        assert process.wait() == -signal.SIGKILL
    assert list(tmp_path.glob(".*.part.npz"))
    again = train(Toy(), 1e-4)
    assert 0 < again.n_computed < again.n_runs
    assert again.error == train(Toy(), 1e-4, cache=None).error
    assert not list(tmp_path.glob(".*.part.npz"))


def test_two_trainings_at_once_share_their_runs(train, tmp_path):
    together = """
compute = Toy.compute
Toy.compute = lambda *args: (time.sleep(0.01), compute(*args))[1]
(folder / f"ready{os.getpid()}").touch()
while len(list(folder.glob("ready*"))) < 2:
    time.sleep(0.001)
"""
    processes = [start(TRAINING.format(together), tmp_path) for _ in range(2)]
    computed, total, errors = np.transpose([outcome(process) for process in processes])
    assert computed.sum() == total[0] == total[1]
    assert errors == pytest.approx(train(Toy(), 1e-4, cache=None).error)


def test_a_read_only_cache_serves_what_it_holds(train, tmp_path, unprivileged):
    rough = train(Toy(), 3e-2)
    for path in tmp_path.iterdir():
        path.chmod(0o444)
    tmp_path.chmod(0o555)
    before = contents(tmp_path)
    computed, total, error = outcome(start(TRAINING.format(""), tmp_path, before=unprivileged))
    tmp_path.chmod(0o755)
    assert computed == total - rough.n_runs > 0
    assert error == pytest.approx(train(Toy(), 1e-4, cache=None).error)
    assert contents(tmp_path) == before


def test_a_full_disk_under_the_cache_only_costs_time(train, tmp_path, caplog):
    rough = train(Toy(), 3e-2)
    before = contents(tmp_path)
    with disk_with_room_for(max(map(len, before.values()))):
        fine = train(Toy(), 1e-4)
    assert "cannot be cached" in caplog.text
    assert contents(tmp_path) == before
    assert fine.n_computed == fine.n_runs - rough.n_runs
    assert fine.error == train(Toy(), 1e-4, cache=None).error


def test_a_corrupt_cache_only_costs_time(train, tmp_path):
    first = train(Toy())
    (path,) = tmp_path.glob("*.npz")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (whole[:2000], b"", b"text", whole[:middle] + bytes(8) + whole[middle + 8 :]):
        path.write_bytes(damaged)
        again = train(Toy())
        assert (again.error, again.n_computed) == (first.error, first.n_runs)
    assert train(Toy()).n_computed == 0
    assert train(Toy(), cache=shutil.copy(path, tmp_path / "a file") / "below").error == first.error


def test_no_changed_bit_of_an_archive_gives_other_numbers(tmp_path):
    values, path = np.arange(9000.0).reshape(90, 100), tmp_path / "a.npz"
    archives.write(path, {"x": values})
    whole, refused = path.read_bytes(), 0
    for place in [*range(200), *range(-80, 0)]:
        for bit in (1, 8):
            changed = bytearray(whole)
            changed[place] ^= bit
            path.write_bytes(changed)
            try:
                with archives.reading(path) as read:
                    found = read("x")
            except archives.Damaged:
                refused += 1
            else:
                np.testing.assert_array_equal(found, values)
    assert refused > 300


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_no_file_is_a_pickle_and_none_is_run(train, stored, tmp_path):
    train(Toy())
    (cached,) = tmp_path.glob("*.npz")
    for path in (cached, Path(f"{stored}.deconvolve.npz")):
        with np.load(path, allow_pickle=False) as archive:
            assert {archive[name].dtype.kind for name in archive} <= set("fiubS")
    with zipfile.ZipFile(cached) as archive:
        names = ["header", *(name.removesuffix(".npy") for name in archive.namelist())]
    np.savez(cached, **dict.fromkeys(names, np.array([Trap(tmp_path / "sprung")])))
    with pytest.raises(ValueError, match="damaged"):
        load_deconvolution(cached)
    assert train(Toy()).n_computed > 0
    assert not (tmp_path / "sprung").exists()


def test_a_full_disk_leaves_the_earlier_result_whole(stored, tmp_path):
    folder = shutil.copytree(stored.parent, tmp_path / "copy")
    before, other = contents(folder), deconvolution_input(bins={"n_bins": 8}, mocks=0)
    # The new archive and tables fit, and then a figure does not.
    with disk_with_room_for(90_000), pytest.raises(OSError, match=r"too large.*run.*\.png"):
        deconvolve(other, output=folder / "run", force=True)
    assert contents(folder) == before
    deconvolve(other, output=folder / "run", force=True)
    assert len(load_deconvolution(folder / "run").k) == 8
    assert {path.name for path in set(before) ^ set(contents(folder))} == {
        "run.deconvolve.null-1.pdf",
        "run.deconvolve.null-1.png",
    }


def test_new_skies_replace_all_the_old_ones_and_nothing_else(tmp_path):
    info, skies = small_input({"cobaya_pps.TemplatePPS": None}), tmp_path / "a.simulate"
    simulate(info, output=tmp_path / "a", mocks=4)
    (skies / "4/notes").write_text("mine")
    old = (skies / "1/te_offdiag.dat").stat().st_ino
    simulate(info, output=tmp_path / "a", mocks=2, seed=1, force=True)
    assert sorted(path.name for path in skies.iterdir()) == ["1", "2", "4"]
    assert list(contents(skies / "4").values()) == [b"mine"]
    assert (skies / "2/te_offdiag.dat").stat().st_ino != old


HOLD = """
import sys, time
from cobaya_pps.io import files
paths = files.output_paths(sys.argv[1], "fit.json", "fit.covmat")
with files.writing(paths, force=True):
    files.write_text(paths[0], "half of a new result")
    print(flush=True)
    time.sleep(100)
"""


def test_one_output_takes_one_run_and_a_killed_one_changes_nothing(tmp_path):
    fit(small_input(), output=tmp_path / "a")
    before = contents(tmp_path)
    with start(HOLD, tmp_path / "a") as process:
        process.stdout.readline()
        try:
            with pytest.raises(FileExistsError, match=r"Another run is writing .*a\.fit\.json"):
                fit(small_input(), output=tmp_path / "a", force=True)
        finally:
            process.kill()
    assert before.items() < contents(tmp_path).items()
    fit(small_input(), output=tmp_path / "a", force=True)
    assert contents(tmp_path).keys() == before.keys()


def test_a_folder_that_cannot_be_written_is_refused_before_the_work(tmp_path, unprivileged):
    tmp_path.chmod(0o555)
    errors = start(HOLD, tmp_path / "a", before=unprivileged).communicate()[1]
    tmp_path.chmod(0o755)
    assert "a.fit.json cannot be written: Permission denied" in errors


WORKERS = """
import os, signal, sys, time
from pathlib import Path
from cobaya_pps import parallel
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell ignores it in background jobs.
def job(_):
    Path(sys.argv[1], str(os.getpid())).touch()
    time.sleep(100)
parallel.cpu_count = lambda: 2
parallel.run_apart(os.getpid)
try:
    parallel.run_all(job, range(9), "jobs")
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize("how", ["Ctrl-C", "kill"])
def test_the_workers_end_with_the_run(tmp_path, how):
    def is_alive(member):
        with contextlib.suppress(psutil.NoSuchProcess):
            return member.status() != psutil.STATUS_ZOMBIE

    with start(WORKERS, tmp_path, threads=2) as process:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
        family = psutil.Process(process.pid).children(recursive=True)
        assert len(family) >= 3
        if how == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        errors = process.communicate(timeout=15)[1]
    wait_until(lambda: not any(map(is_alive, family)))
    assert how == "kill" or (process.returncode == 130 and "Traceback" not in errors)


@pytest.mark.parametrize("cut", [3, 40])
def test_a_chain_that_was_cut_in_a_row_is_read_untouched_and_resumed(tmp_path, cut):
    def run(rows, **flags):
        sampler = {"cobaya_pps.MCMC": {"max_samples": rows, "seed": 1}}
        cobaya.run(small_input(sampler=sampler, output=str(tmp_path / "a")), **flags)

    run(60)
    whole, path = load_chain(tmp_path / "a")["chi2"], files.output_path(tmp_path / "a", "1.txt")
    path.write_bytes(content := path.read_bytes()[:-cut])
    np.testing.assert_array_equal(load_chain(tmp_path / "a")["chi2"], whole[:-1])
    assert path.read_bytes() == content
    run(90, resume=True)
    assert len(np.loadtxt(path)) == 90
    np.testing.assert_array_equal(load_chain(tmp_path / "a")["chi2"][:59], whole[:-1])
