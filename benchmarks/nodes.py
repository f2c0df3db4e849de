"""One job serially, on two nodes with MPICH and with Open MPI, and through the loss of a node.

Run as `python benchmarks/nodes.py ../shared/data/zcosmos/job.toml`, as root, with the packages that `.ci/run`
installs. The nodes are those of `.ci/local-slurm`. It exits with 1 if any bit of any output differs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from outputs import differing_files, output_files

CHECKOUT = Path(__file__).resolve().parents[1]
MPICH = {"SLURM_MPI_TYPE": "pmi2", "UCX_TLS": "self,sm,tcp"}
OPEN_MPI = {"SLURM_MPI_TYPE": "pmix", "MPI4PY_LIBMPI": "libmpi.so.40"}
PATIENCE_S = 3600


class Cluster:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def do(self, action: str, *arguments: str | Path, **variables: str) -> str:
        command = [CHECKOUT / ".ci" / "local-slurm", action, self.scratch / "cluster", *arguments]
        usual = {"LOCAL_SLURM_OWNER": str(os.getpid()), "MPIHOD_PYTHON": sys.executable}
        return subprocess.check_output(
            command, env=os.environ | usual | variables, cwd=self.scratch, text=True
        )

    def submit(self, job: Path, folder: Path, nodes: str, ranks: int, library: dict[str, str]) -> str:
        options = "--parsable", f"--nodes={nodes}", f"--ntasks={ranks}", f"--output={folder}.log"
        script = CHECKOUT / "slurm" / "mpihod.sbatch"
        return self.do("run", "sbatch", *options, script, "run", job, "--out", folder, **library).strip()

    def show(self, number: str, field: str) -> str:
        return self.do("run", "squeue", "--noheader", "--states=all", "-j", number, "-O", field).strip()

    def wait(self, number: str, condition: Callable[[], bool] = lambda: False) -> None:
        """Until the condition holds or the job has ended."""
        deadline, unfinished = time.monotonic() + PATIENCE_S, ("PENDING", "RUNNING", "COMPLETING")
        while not condition() and self.show(number, "State") in unfinished:
            if time.monotonic() > deadline:
                sys.exit(f"Job {number} hangs.")
            time.sleep(0.5)


def lose_a_node(cluster: Cluster, number: str, folder: Path) -> str:
    """In the middle of the fits."""
    cluster.wait(number, lambda: any(folder.glob("tasks/fit-*.json")))
    if (cluster.show(number, "State"), cluster.show(number, "NumNodes")) != ("RUNNING", "2"):
        sys.exit("The job was not running on two nodes when one was to be lost.")
    cluster.do("lose", "node2")
    lost = time.monotonic()
    cluster.wait(number, lambda: cluster.show(number, "State") == "PENDING")
    ended_s = time.monotonic() - lost
    cluster.wait(number, lambda: cluster.show(number, "State") == "RUNNING")
    return f"ended {ended_s:.0f} s after the loss, and resumed at {time.monotonic() - lost:.0f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    job, differs = parser.parse_args().job.resolve(), False
    runs = {
        "Serial": ("1", 1, {}),
        "MPICH, 3 ranks": ("2", 3, MPICH),
        "Open MPI, 2 ranks": ("2", 2, OPEN_MPI),
        "MPICH, 2 ranks, one node lost": ("1-2", 2, MPICH),
    }
    print("| Run | Last on | Seconds | Files that differ from the serial run's | |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        cluster, reference = Cluster(Path(name)), Path(name, "0")
        cluster.do("start", name, CHECKOUT, job.parent, sys.prefix, sys.base_prefix)
        try:
            for place, (title, (nodes, ranks, library)) in enumerate(runs.items()):
                folder, start = Path(name, str(place)), time.monotonic()
                number = cluster.submit(job, folder, nodes, ranks, library)
                remark = lose_a_node(cluster, number, folder) if "lost" in title else ""
                cluster.wait(number)
                if not (folder / "report.html").exists():
                    sys.exit(folder.with_suffix(".log").read_text())
                differing = differing_files(reference, folder)
                differs |= bool(differing)
                verdict = ", ".join(differing) or f"none of {len(output_files(reference))}"
                cells = title, cluster.show(number, "NodeList"), f"{time.monotonic() - start:.0f}"
                print("|", " | ".join([*cells, verdict if place else "", remark]), "|", flush=True)
        finally:
            cluster.do("stop")
    return differs


if __name__ == "__main__":
    sys.exit(main())
