"""Installed as users install it, it runs outside the checkout."""

import shutil
import subprocess
import sys

import pytest
from support import ROOT, fixture, need

import phaselog


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_has_its_patterns_and_its_page(tmp_path, way):
    source, target = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "dist"))
    if way == "git":
        git = [need("git", "git"), "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            run(*git, *step, cwd=source)
        wanted = f"git+{source.as_uri()}"
    else:
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source, cwd=tmp_path)  # by way of the sdist
        (wanted,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, wanted, cwd=tmp_path)
    shutil.rmtree(source)
    python = [sys.executable, "-c"]
    assert run(*python, "import phaselog.patterns as p; print(p.__file__)", cwd=target).startswith(str(target))
    assert (target / "phaselog/py.typed").exists() and (target / "bin/phaselog").exists()
    assert "READY" in run(sys.executable, "-m", "phaselog", fixture("vllm-v1-tp2"), "--format", "html", cwd=target)


def test_the_public_names_are_those_in_the_docs():
    page = (ROOT / "docs/library.md").read_text()
    for name in phaselog.__all__:
        assert getattr(phaselog, name).__name__ == name
        assert f"`{name}" in page


def test_the_demo_plays_to_its_end():
    shown = run(sys.executable, ROOT / "scripts/demo.py", "250", cwd=ROOT)
    assert "in weight_processing after line" in shown and "READY in" in shown
