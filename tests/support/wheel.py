import site
import subprocess
import sys
import venv

from tests.support.paths import ROOT


def test_the_demo_runs_from_a_built_wheel(tmp_path):
    """The wheel is built from the source distribution, so this holds both to having all the files."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *tmp_path.glob("*.whl")], check=True, capture_output=True)
    # The dependencies are borrowed. A folder named this way does not bring the checkout's editable install.
    (packages,) = (tmp_path / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    # A default install has no extras.
    (packages / "no_extras.pth").write_text("import sys; sys.modules['cv2'] = None")

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    assert run(python, "-c", "import counterfoil_ledger as it; print(it.__file__)").startswith(str(packages))
    command = tmp_path / "venv/bin/counterfoil"
    assert "1 pass, 1 fail, 1 invalid" in run(command, "demo", "--home", tmp_path / "home")
    run(command, "init")
    assert "All is in order" in run(command, "validate")
    run(command, "init", "evaluation", "--eval")
    run(command, "eval", "evaluation/ads.yaml", "--budget", "5", "--limit", "1")
