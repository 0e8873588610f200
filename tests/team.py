"""The services of docker/compose.yaml as plain processes, with that file's own commands and settings."""

import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psutil
import yaml

from maskloop.launch.ports import reserve_port
from tests.stack import eventually
from tests.studio_client import StudioClient

DOCKER = Path(__file__).parents[1] / "docker"
_PORTS = {"8080": 18080, "9090": 19090, "6379": 16379, "5432": 15432}


def postgres_program(name):
    return shutil.which(name) or next(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), None)


def example_variables():
    """Fill in docker/.env.example."""
    names = re.findall(r"^(\w+)=$", (DOCKER / ".env.example").read_text(), re.MULTILINE)
    return {name: secrets.token_hex(20) for name in names} | {"LABEL_STUDIO_EMAIL": "team@example.com"}


class Team:
    def __init__(self, folder, ports):
        self.folder, self.workspace, self.variables = folder, folder / "workspace", example_variables()
        self.processes = {}
        text = re.sub(
            r"(?<!\$)\$\{(\w+):\?[^}]*}",
            lambda m: self.variables[m[1]],
            (DOCKER / "compose.yaml").read_text(),
        )
        text = re.sub(r"(label-studio|redis):(?=\d{4})|0\.0\.0\.0|(?<=HOST: )postgres", self._loopback, text)
        text = re.sub(rf"\b({'|'.join(ports)})\b", lambda m: str(ports[m[1]]), text)
        text = text.replace("PYTHONPATH: /addon", f"PYTHONPATH: {folder}")
        source, name = re.search(r"(\S+):/addon/(\w+):ro", text).groups()
        (folder / name).symlink_to(DOCKER / source)
        self.services = yaml.safe_load(text)["services"]
        self.env = self.services["backend"]["environment"] | {"MASKLOOP_WORKSPACE": str(self.workspace)}
        self.studio = StudioClient(self.env["LABEL_STUDIO_URL"], self.env["LABEL_STUDIO_API_KEY"])
        self.backend_url = f"http://127.0.0.1:{ports['9090']}"
        self.backend = httpx.Client(
            base_url=self.backend_url, auth=(self.env["BASIC_AUTH_USER"], self.env["BASIC_AUTH_PASS"])
        )

    @staticmethod
    def _loopback(match):
        return "127.0.0.1:" if match[0].endswith(":") else "127.0.0.1"

    def start(self, name, **extra_env):
        """Start `redis`, `label-studio`, `backend`, or a `worker` with any number after it."""
        service = self.services[name.rstrip("0123456789")]
        command = service["command"]
        if name == "redis":
            command = [*command, "--bind", "127.0.0.1", "--loglevel", "warning"]
        elif name == "label-studio":
            command = [*command, "--internal-host", "127.0.0.1", "--data-dir", str(self.folder / "studio")]
        else:
            command = ["maskloop", *command]
        output = (self.folder / "label-studio.log").open("ab") if name == "label-studio" else None
        self.processes[name] = subprocess.Popen(
            command, env=self._environment(service) | extra_env, stdout=output, stderr=output
        )

    def kill(self, name):
        process = self.processes.pop(name)
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()
        process.kill()
        process.wait()

    def is_healthy(self, name):
        """Run the service's own health check."""
        service = self.services[name]
        form, *words = service["healthcheck"]["test"]
        command = ["sh", "-c", words[0].replace("$$", "$")] if form == "CMD-SHELL" else words
        return subprocess.run(command, env=self._environment(service), capture_output=True).returncode == 0

    def _environment(self, service):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return os.environ | service["environment"] | {"PATH": path, "MASKLOOP_WORKSPACE": str(self.workspace)}


@contextmanager
def _postgres(port, password):
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(password)

        def run(program, *arguments):
            subprocess.run(
                [postgres_program(program), "-D", "data", *arguments], cwd=folder, user=user, check=True
            )

        run(
            "initdb",
            "-U",
            "postgres",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
            "--no-sync",
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder} -F")
        try:
            yield
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def start_team(folder):
    with ExitStack() as stack:
        ports = {inside: stack.enter_context(reserve_port(first)) for inside, first in _PORTS.items()}
        team = Team(folder, ports)
        stack.enter_context(_postgres(ports["5432"], team.variables["POSTGRES_PASSWORD"]))
        stack.callback(lambda: [team.kill(name) for name in list(team.processes)])
        for name in ("label-studio", "redis", "backend", "worker1", "worker2"):
            team.start(name)
        for name in ("label-studio", "redis", "backend", "worker"):
            eventually(lambda name=name: team.is_healthy(name), interval_s=1)
        yield team
