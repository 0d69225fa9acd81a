"""Each way to install gives a program that works outside the checkout, and without PyTorch.

These tests need pip to reach a package index, for the build tools and the dependencies.
"""

import shutil
import subprocess
import sys
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def run(*command, cwd, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that building leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("irc", "grammar", "passes"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    """The declared ones and nothing else. Installing them takes most of the time, so do it once."""
    folder = tmp_path_factory.mktemp("dependencies")
    run(*PIP, "install", "--no-compile", "--target", folder, *PROJECT["dependencies"], cwd=folder)
    yield folder
    shutil.rmtree(folder)


def wheel(source, folder):
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source, cwd=folder)
    (path,) = folder.glob("*.whl")
    packed = set(zipfile.ZipFile(path).namelist())
    own = (p for p in (source / "irc").rglob("*") if p.is_file())
    assert {"irc/py.typed", *(p.relative_to(source).as_posix() for p in own)} <= packed
    return path


def sdist(source, folder):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, source, cwd=folder)
    (path,) = folder.glob("*.tar.gz")
    return path


def repository(source, folder):
    copy = shutil.copytree(source, folder / "repository", ignore=shutil.ignore_patterns("build"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *command, cwd=copy)
    return f"git+{copy.as_uri()}"


@pytest.mark.parametrize("package", [wheel, sdist, repository])
def test_it_installs_into_an_empty_environment(package, source, dependencies, tmp_path):
    venv.create(tmp_path / "env")
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(f"{dependencies}\n")
    python, irc = (tmp_path / "env" / "bin" / name for name in ("python", "irc"))
    target = package(source, tmp_path)
    run(*PIP, "--python", python, "install", "--no-compile", target, cwd=tmp_path)
    shutil.copy(ROOT / "examples" / "mlp.ir", tmp_path)

    assert run(irc, "--version", cwd=tmp_path) == f"irc {PROJECT['version']}\n"
    assert "aten::tanh_backward" in run(irc, "diff", "mlp.ir", cwd=tmp_path)
    run(irc, "gradcheck", "mlp.ir", cwd=tmp_path)
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", "")
    for needs_torch in (
        [irc, "import", "model.pt"],
        [irc, "diff", "mlp.ir", "--format", "python"],
        [python, "-c", "import irc; irc.torch.compile"],
    ):
        assert "pip install 'irc-autodiff[torch]'" in run(*needs_torch, cwd=tmp_path, status=1)
