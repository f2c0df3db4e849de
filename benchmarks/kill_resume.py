"""Kill a run at random moments in counting, sampling and writing, and compare it with an undisturbed one.

Run as `python benchmarks/kill_resume.py JOB.toml`. It exits with 1 if any bit of summary.ecsv, wtheta.ecsv or
results.h5 differs.
"""

import argparse
import filecmp
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

OUTPUTS = ("summary.ecsv", "wtheta.ecsv", "results.h5")
# In their order, each with the files that show that a run has reached it.
STAGES = {
    "counting": ("tasks/survey-*", "tasks/pairs-*", "tasks/merge-*", "tasks/measure-*"),
    "sampling": ("tasks/fit-*",),
    "writing": (".*.partial", "results.h5"),
}


class Run:
    def __init__(self, job: Path, folder: Path) -> None:
        self.folder, self.start = folder, time.time()
        command = [sys.executable, "-m", "mpihod", "run", str(job), "--out", str(folder)]
        self.log = folder.with_suffix(".log")
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    def has_reached(self, stage: str) -> bool:
        with suppress(FileNotFoundError):
            signs = (path for pattern in STAGES[stage] for path in self.folder.glob(pattern))
            return any(path.stat().st_mtime > self.start for path in signs)
        return False

    def wait_for(self, stage: str) -> None:
        """Or for a later one, if earlier runs have finished this."""
        stages = list(STAGES)[list(STAGES).index(stage) :]
        while self.process.poll() is None and not any(map(self.has_reached, stages)):
            time.sleep(0.005)

    def finish(self) -> None:
        if self.process.wait() not in (0, 3):
            sys.exit(f"The run failed:\n{self.log.read_text()}")


def stage_durations_s(job: Path, folder: Path) -> dict[str, float]:
    run, starts = Run(job, folder), []
    for stage in STAGES:
        run.wait_for(stage)
        starts.append(time.monotonic())
    run.finish()
    ends = [*starts[1:], time.monotonic()]
    return {stage: end - start for stage, start, end in zip(STAGES, starts, ends, strict=True)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        reference = Path(scratch) / "undisturbed"
        durations_s = stage_durations_s(options.job, reference)
        targets = [list(STAGES)[len(STAGES) * kill // options.kills] for kill in range(options.kills)]
        folders, kills = [Path(scratch) / "killed-0"], Counter[str]()
        while kills.total() < options.kills:
            target, run = targets[kills.total()], Run(options.job, folders[-1])
            run.wait_for(target)
            # Most delays are short: the tables take milliseconds, and a stage must last for all its kills.
            time.sleep(delay_s := 0.5 * durations_s[target] * rng.random() ** 2)
            run.process.kill()
            if run.process.wait() >= 0:  # it finished first, so go on in a new folder
                run.finish()
                folders.append(Path(scratch) / f"killed-{len(folders)}")
                continue
            stage = next(stage for stage in reversed(STAGES) if run.has_reached(stage))
            kills[stage] += 1
            print(f"kill {kills.total()}: in {stage}, after a delay of {delay_s:.3f} s", flush=True)
        Run(options.job, folders[-1]).finish()
        differing = [
            f"{folder.name}/{name}"
            for folder in folders
            for name in OUTPUTS
            if not filecmp.cmp(reference / name, folder / name, shallow=False)
        ]
    print(", ".join(f"{kills[stage]} kills in {stage}" for stage in STAGES))
    print(f"These differ: {', '.join(differing)}" if differing else f"Identical: {', '.join(OUTPUTS)}")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
