"""A new environment to install Swanpath in, and the steps of the Dockerfile without Docker."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Then pip fetches every dependency, which takes minutes and needs a package index.
IS_FRESH = bool(os.environ.get("FRESH_INSTALL"))


class Environment:
    """Unless it is fresh, it borrows the dependencies of this one, and none of its Swanpath."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.site = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        self.variables = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONPATH"}}
        self.variables["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        (pip := folder / "bin/pip").write_text(
            f'#!/bin/sh\nexec "{sys.executable}" -m pip --python "{folder}/bin/python" "$@"\n'
        )
        pip.chmod(0o755)
        if not IS_FRESH:
            (self.site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
            # Despite its name, the second turns isolation off with 0.
            self.variables |= {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}

    def run(self, *command, folder):
        options = {"cwd": folder, "env": self.variables, "text": True, "timeout": 900}
        return subprocess.check_output(command, **options)


def copy_of_the_project(folder):
    """What a commit of the working tree would hold."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def build_image(environment, context, root, **arguments):
    """Runs the steps with `root` in place of /, but not those that make or change the user.

    Returns the command of the image. Its variables are set in the environment.
    """
    text = re.sub(r"\\\n", " ", (context / "Dockerfile").read_text())
    text = re.sub(r"(?<=[ =])/(?=src|data)", f"{root}/", text)
    sent, command = (context / ".dockerignore").read_text().split(), []
    for step, rest in re.findall(r"^([A-Z]+) (.*)", text, re.M):
        if step in ("ARG", "ENV"):
            for name, value in (pair.split("=", 1) for pair in rest.split()):
                environment.variables[name] = arguments.get(name, value)
        elif step == "COPY":
            *names, target = rest.split()
            for name in names:
                assert f"!{name}" in sent
                Path(target).mkdir(parents=True, exist_ok=True)
                if (context / name).is_dir():
                    shutil.copytree(context / name, target, dirs_exist_ok=True)
                else:
                    shutil.copy(context / name, target)
        elif step == "RUN" and not rest.startswith("useradd"):
            environment.run("sh", "-c", rest, folder=context)
        elif step in ("ENTRYPOINT", "CMD"):
            command += json.loads(rest)
    return command
