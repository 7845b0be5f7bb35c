"""What a user installs."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent


def names_in(folder):
    return {entry.name for entry in folder.iterdir()}


def test_the_wheel_runs_the_demo_from_a_folder_with_clashing_files(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=ROOT, check=True)
    site, folder = tmp_path / "site", tmp_path / "elsewhere"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    packages = {entry.name for entry in site.iterdir() if not entry.name.endswith(".dist-info")}
    assert packages == {"swanpath", "swanpath_worker", "swanpath_migrations"}
    for part in ("swanpath/web/templates", "swanpath/web/static"):
        assert names_in(site / part) == names_in(ROOT / "app" / part)

    folder.mkdir()
    for name in ("app", "worker", "migrations", "torch"):
        (folder / f"{name}.py").write_text("raise SystemExit('a file of the user was run')")
    demo = ["demo", "--no-serve", "--port", "0", "--journeys", "2000", "--members", "2"]
    printed = subprocess.check_output(
        [sys.executable, "-P", "-m", "swanpath", *demo],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(site)},
        text=True,
        timeout=300,
    )
    assert "retargeting" in printed


def test_help_loads_no_heavy_library():
    probe = "import sys, swanpath.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert {"torch", "numpy", "sqlalchemy", "fastapi"}.isdisjoint(loaded)


def test_a_report_by_rules_loads_no_pytorch(tmp_path):
    (tmp_path / "paths.csv").write_text("path,conversions,nulls\na > b,3,9\nb,1,9\n")
    probe = (
        "import atexit, sys; from swanpath.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    command = ["report", tmp_path / "paths.csv", "--method", "linear,markov"]
    loaded = subprocess.check_output([sys.executable, "-c", probe, *command], text=True).split()
    assert "swanpath.attribution.markov" in loaded
    assert {"torch", "numba", "scipy.stats", "scipy.optimize"}.isdisjoint(loaded)


def test_compose_insists_on_keys_and_publishes_only_the_api():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert services["api"]["environment"]["SWANPATH_API_KEYS"].startswith("${SWANPATH_API_KEYS:?")
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
