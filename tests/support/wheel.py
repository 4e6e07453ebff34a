"""Counterfoil as a user installs it."""

import site
import subprocess
import sys
import venv

from tests.support.paths import ROOT


def install_from_wheel(folder):
    """Gives the command. The wheel is built from the source distribution, so both must have all the files."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    venv.create(folder / "venv", symlinks=True)
    python = folder / "venv/bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*install, *folder.glob("*.whl")], check=True, capture_output=True)
    # The dependencies are borrowed. A folder named this way does not bring the checkout's editable install.
    (packages,) = (folder / "venv").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    # A default install has no extras.
    (packages / "no_extras.pth").write_text("import sys; sys.modules['cv2'] = None")

    where = [python, "-c", "import counterfoil_ledger as it; print(it.__file__)"]
    assert subprocess.check_output(where, cwd=folder, text=True).startswith(str(packages))
    return folder / "venv/bin/counterfoil"
