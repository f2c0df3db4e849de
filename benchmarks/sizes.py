"""Every command and function on a tenth of a usual input, on that input, and on ten times as much.

    python benchmarks/sizes.py [--rows galaxies patches ...]

One thing grows at a time. A row gives the CPU time and the peak memory at each size, and how many times the
time grew over the last step, which should be ten at most. A command finds the work of those above it done.
A function's time leaves out the imports, and the making of its input.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from astropy.table import Table
from timing import Usage, duration, run_command, run_process
from wide_field import box_of, write_job, write_randoms, write_survey

SIZES, Z = (0.1, 1, 10), [0.5, 0.8]
HOD = {"log_m_min": 11.7, "sigma_log_m": 0.3, "log_m0": 11.5, "log_m1": 13.0, "alpha": 1.05}
HEAD = 'units = "Msun,Mpc"\ncosmology = "Planck18"\n'
Rows = Iterator[tuple[str, Usage]]


def inline(table: dict[str, object]) -> str:
    return "{ " + ", ".join(f"{key} = {value}" for key, value in table.items()) + " }"


def commands(job: Path, *names: str) -> Rows:
    return ((f"`{name}`", run_command(name, job, job.with_name("out"))) for name in names)


def functions(folder: Path, size: float, *names: str) -> Rows:
    for name in names:
        usage = run_process([sys.executable, __file__, "--call", name, folder, str(size)])
        yield f"`mpihod.{name}`", usage._replace(cpu_s=float((folder / "seconds").read_text()))


def side_deg_of(size: float) -> float:
    return 3 * size**0.5


def sky_of(size: float) -> dict[str, list[float]]:
    return dict(zip(("ra_deg", "dec_deg"), map(list, box_of(side_deg_of(size))), strict=True))


def mock_job(folder: Path, area: float = 0.3, patches: int = 100, bins: int = 12, more: str = "") -> Path:
    (folder / "job.toml").write_text(f"""{HEAD}
mock = {{ z = {Z}, parameters = {inline(HOD)} }}
fields = [{{ name = "sky", z_error = 0, box = {inline(sky_of(area))} }}]
samples = [{{ z = {Z} }}]
clustering = {{ theta_deg = [0.002, 0.2], bins = {bins}, patches = {patches} }}
{more}
""")
    return folder / "job.toml"


def galaxies(folder: Path, size: float) -> Rows:
    """100,000 galaxies in 9 deg²"""
    job = mock_job(folder, size, more="calibrate.mocks = 2")
    yield from commands(job, "mock", "check", "measure", "fit", "report", "status", "calibrate")
    next(folder.glob("out/mock/*/catalogue.fits")).rename(catalogue := folder / "catalogue.fits")
    yield (
        "`init`",
        run_process([sys.executable, "-m", "mpihod", "init", catalogue, "--out", folder / "new.toml"]),
    )
    yield from functions(
        folder, size, "mock_catalogue", "measure_wtheta", "measure", "open_results", "fit_hod"
    )


def spectra(folder: Path, size: float) -> Rows:
    """w_p and multipoles of 50,000 galaxies and 500,000 randoms"""
    side_deg, clustering = (
        12 * size**0.5,
        'statistics = ["wp", "multipoles"], rp = [0.3, 30], s = [1, 40], pi_max = 60',
    )
    write_survey(folder, side_deg, round(50_000 * size), Z)
    randoms = write_randoms(folder / "randoms.fits", side_deg, round(500_000 * size))
    yield from commands(
        write_job(folder / "job.toml", side_deg, randoms, 0, f"{{ z = {Z} }}", clustering), "measure"
    )


def samples(folder: Path, size: float) -> Rows:
    """10 thresholds, with simple fits"""
    (job := folder / "job.toml").write_text(f"""{HEAD}
mock = {{ hod = "leauthaud11", z = {Z}, log_mstar_min = 9.8 }}
fields = [{{ name = "sky", z_error = 0, box = {inline(sky_of(0.3))} }}]
samples = [{{ z = {Z}, log_mstar_min = {np.linspace(9.9, 10.7, round(10 * size)).round(3).tolist()} }}]
clustering = {{ theta_deg = [0.002, 0.2], bins = 10 }}
model = {{ fit = ["power_law", "linear_bias"] }}
""")
    yield from commands(job, "check", "measure", "fit", "report")


def patches(folder: Path, size: float) -> Rows:
    """200 patches"""
    yield from commands(mock_job(folder, patches=round(200 * size), bins=6), "measure", "fit")


def bins(folder: Path, size: float) -> Rows:
    """20 bins"""
    yield from commands(mock_job(folder, patches=400, bins=round(20 * size)), "measure", "fit", "report")
    yield from functions(folder, size, "log_posterior")


def scales(folder: Path, size: float) -> Rows:
    """50 scales of each statistic"""
    theta_deg, r = (np.geomspace(*ends, round(50 * size)).tolist() for ends in ((0.001, 1), (0.05, 50)))
    table = {
        "z": 0.6,
        "z_range": Z,
        "parameters": inline(HOD),
        "theta_deg": theta_deg,
        "r": r,
        "rp": r,
        "pi_max": 60,
    }
    (job := folder / "job.toml").write_text(f"{HEAD}predict = {inline(table)}\n")
    yield from commands(job, "predict")
    yield from functions(folder, size, "predict")


def parameter_sets(folder: Path, size: float) -> Rows:
    """10,000 HODs, or 100,000 halo masses"""
    yield from functions(folder, size, "build_model", "halotools_components")


def haloes(folder: Path, size: float) -> Rows:
    """200,000 haloes"""
    from simulation_box import COSMOLOGY, UNIVERSE
    from simulation_speed import written_box

    import mpihod

    box = written_box(folder / "haloes.fits", round(200_000 * size), round(270 * size ** (1 / 3)))
    rp, hod = np.geomspace(0.2, 15, 10), HOD | {"log_m_min": 12.6, "log_m1": 13.7}
    true = mpihod.predict(COSMOLOGY, hod, z=box.redshift, rp=rp, pi_max=40)
    Table({"rp": rp, "wp": true.wp, "wp_err": 0.2 * true.wp}).write(folder / "wp.csv")
    (job := folder / "job.toml").write_text(f"""
units = "Msun/h,Mpc/h"
cosmology = {inline(UNIVERSE)}
model = {{ theory = "simulation" }}
priors = {{ sigma_log_m = 0.3, log_m0 = 11.5 }}

[[measurements]]
name = "a"
z = {box.redshift}
wp = "wp.csv"
pi_max = 40
n_g = {true.n_g}
n_g_err = 5e-5

[halo_catalogue]
file = "haloes.fits"
box_size = {box.box_size}
units = "Msun/h,Mpc/h"
mass_definition = "200m"
redshift = {box.redshift}
cosmology = {inline(UNIVERSE)}
""")
    yield from commands(job, "fit", "populate")


def call(name: str, folder: Path, size: float) -> None:
    import mpihod

    function, footprint, r = (
        getattr(mpihod, name),
        {"box": sky_of(size)},
        np.geomspace(0.05, 50, round(50 * size)),
    )
    bins = {"theta_deg": (0.002, 0.2), "bins": 12, "patches": 100, "footprint": footprint}
    rows = Table.read(path) if (path := folder / "catalogue.fits").exists() else None
    run = mpihod.open_results(folder / "out") if name == "fit_hod" else None
    if name == "halotools_components":
        function("Planck18", HOD, z=0.6)  # which imports halotools

    def posterior_at_many_points() -> None:
        posterior = function(folder / "job.toml", folder / "out")
        posterior(posterior.starting_points(1000))

    calls = {
        "mock_catalogue": lambda: function("Planck18", footprint=footprint, z=Z, parameters=HOD),
        "measure_wtheta": lambda: function(rows["ra"], rows["dec"], **bins),
        "measure": lambda: function(
            *rows["ra", "dec", "z"].values(), "Planck18", z_error=0, samples=[{"z": Z}], **bins
        ),
        "open_results": lambda: function(folder / "out").posteriors,
        "fit_hod": lambda: function(*run.measurements.values(), "Planck18"),
        "log_posterior": posterior_at_many_points,
        "predict": lambda: function("Planck18", HOD, z=0.6, r=r, rp=r, pi_max=60),
        "build_model": lambda: function("Planck18", z=0.6, rp=np.geomspace(0.1, 30, 15), pi_max=60)(
            HOD | {"alpha": np.linspace(0.8, 1.3, round(10_000 * size))}
        ),
        "halotools_components": lambda: [
            part.mc_occupation(prim_haloprop=np.logspace(11, 15, round(100_000 * size)), seed=0)
            for part in function("Planck18", HOD, z=0.6)
        ],
    }
    start = time.process_time()
    calls[name]()
    (folder / "seconds").write_text(str(time.process_time() - start))


def main() -> None:
    if sys.argv[1:2] == ["--call"]:
        return call(sys.argv[2], Path(sys.argv[3]), float(sys.argv[4]))
    studies = {
        of.__name__: of for of in (galaxies, spectra, samples, patches, bins, scales, parameter_sets, haloes)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", nargs="+", choices=studies, default=studies)
    chosen = [studies[name] for name in parser.parse_args().rows]
    print("| Usual input | Work | A tenth | Usual | Ten times | Growth |\n|---|---|---|---|---|---|")
    for study in chosen:
        usages = defaultdict(list)
        for size in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                for work, usage in study(Path(folder), size):
                    usages[work].append(usage)
        for work, used in usages.items():
            cells = " | ".join(f"{duration(usage.cpu_s)}, {usage.peak_gb:.2f} GB" for usage in used)
            print(f"| {study.__doc__} | {work} | {cells} | {used[2].cpu_s / used[1].cpu_s:.1f} |", flush=True)
    return None


if __name__ == "__main__":
    main()
