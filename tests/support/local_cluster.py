"""The two-node SLURM cluster of `.ci/local-slurm`, as the tests use it."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tiny_job import PATIENCE_S, environment, wait_for

CHECKOUT = Path(__file__).parents[2]
SCRIPTS, LOCAL_SLURM = CHECKOUT / "slurm", CHECKOUT / ".ci" / "local-slurm"
MPI_LIBRARIES = {
    "mpich": {"SLURM_MPI_TYPE": "pmi2"},
    "openmpi": {"SLURM_MPI_TYPE": "pmix", "MPI4PY_LIBMPI": "libmpi.so.40"},
}


@contextmanager
def running_cluster(state, shared):
    """Each host has a /tmp of its own, where the checkout and Python may lie too."""
    folders = [shared, CHECKOUT, sys.prefix, sys.base_prefix]
    owner = {"LOCAL_SLURM_OWNER": str(os.getpid())}
    subprocess.run([LOCAL_SLURM, "start", state, *folders], env=environment(**owner), check=True)
    try:
        yield state
    finally:
        subprocess.run([LOCAL_SLURM, "stop", state], check=True)


class Cluster:
    def __init__(self, state, folder):
        self.state, self.folder, self.jobs = state, folder, []

    def power(self, action, node):
        subprocess.run([LOCAL_SLURM, action, self.state, node], check=True)

    def call(self, *command, check=True, **variables):
        """On the login host."""
        usual = {"UCX_TLS": "self,sm,tcp", "MPIHOD_PYTHON": sys.executable} | MPI_LIBRARIES["mpich"]
        done = subprocess.run(
            [LOCAL_SLURM, "run", self.state, *command],
            env=environment(**usual | variables),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def submit(self, *command, **variables):
        jobs = re.findall(r"job (\d+)", self.call(*command, **variables).stdout)
        self.jobs += jobs
        return jobs

    def sbatch(self, *arguments, nodes=1, **variables):
        options = f"--nodes={nodes}", "--ntasks=2", "--mem-per-cpu=100"
        return self.submit("sbatch", *options, SCRIPTS / "mpihod.sbatch", *arguments, **variables)[0]

    def run_with_open_mpi(self, *arguments, ranks, program=("-m", "mpihod")):
        """As `tiny_job.run`. The login host keeps Open MPI from this machine's own network."""
        mpirun = "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)
        done = self.call(
            *mpirun, sys.executable, *program, *arguments, check=False, **MPI_LIBRARIES["openmpi"]
        )
        return done.returncode, done.stdout + done.stderr

    def show(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", job).stdout))

    def finish(self, job):
        """The job's final state and exit status, and how often it was requeued."""

        def look():
            shown.update(self.show(job))
            return shown["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "NODE_FAIL")

        shown = {}
        wait_for(look, every_s=0.5)
        return shown["JobState"], int(shown["ExitCode"].split(":")[0]), int(shown["Restarts"])

    @property
    def log(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("slurm-*.out")))

    def stand_in(self, script):
        """An interpreter that runs this shell script in place of mpihod."""
        path = self.folder / "stand-in"
        path.write_text(f"#!/bin/bash\n{script}\n")
        path.chmod(0o755)
        return str(path)
