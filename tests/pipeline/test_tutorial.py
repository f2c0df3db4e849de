"""Follows docs/tutorial.md as a reader would. Run as a script, it remakes that page's pictures."""

import io
import re
import shlex
import shutil
import subprocess
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pytest

from mpihod.cli import main

DOCS = Path(__file__).resolve().parents[2] / "docs"
PAGE = (DOCS / "tutorial.md").read_text()
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL)
PICTURES = re.findall(r"\]\(pictures/(.*?)\)", PAGE)
NUMBER = r"\d+(?:[.,]\d+)*"


def follow(folder):
    """The names that the page's code defines, and all that it and the commands print."""
    names = {}
    with chdir(folder), redirect_stdout(io.StringIO()) as printed:
        for language, text in BLOCKS:
            if language == "python":
                exec(text, names)
            elif language == "toml":
                Path("job.toml").write_text(text)
            elif language == "sh":
                program, *arguments = shlex.split(text)
                assert program == "mpihod" and main(arguments) == 0
    plt.close("all")
    return names, printed.getvalue()


def without_numbers(text):
    return " ".join(re.sub(NUMBER, "0", text).split())


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    return folder, *follow(folder)


def test_the_tutorial_finds_its_truth_and_draws_its_pictures(followed):
    folder, names, printed = followed
    draws, true_values = names["results"].posteriors["all"].draws, names["true_values"]
    for quantity in ("log_m_min", "log_m1", "alpha", "bias", "f_sat"):
        assert 0.002 < np.mean(draws[quantity] < true_values[quantity]) < 0.998

    # Random draws differ between versions of the libraries, so only the words must be as shown.
    for shown in (text for language, text in BLOCKS if language == "text"):
        assert without_numbers(shown) in without_numbers(printed)

    assert sorted(PICTURES) == sorted(path.name for path in folder.glob("*.png")) != []
    for name in PICTURES:
        assert plt.imread(folder / name).shape == plt.imread(DOCS / "pictures" / name).shape
        assert (DOCS / "pictures" / name).stat().st_size < 100_000


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_manuals_first_draft_of_a_paper_compiles(followed, tmp_path):
    for name in ("methods.tex", "methods_appendix.tex", "references.bib", "tables/table1.tex"):
        shutil.copy(followed[0] / "out" / name, tmp_path)
    (draft,) = re.findall(r"```latex\n(.*?)```", (DOCS / "outputs.md").read_text(), re.DOTALL)
    (tmp_path / "paper.tex").write_text(draft)
    pdflatex = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "paper"]
    for command in (pdflatex, ["bibtex", "paper"], pdflatex, pdflatex):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "undefined" not in (tmp_path / "paper.log").read_text(errors="replace")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print(follow(scratch)[1])
        for picture in PICTURES:
            shutil.copy(Path(scratch, picture), DOCS / "pictures")
