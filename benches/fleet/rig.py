"""Agents and an sshd on loopback, in a scratch folder."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mb: float


class Rig:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder = programs, folder
        self.env = os.environ | {"XDG_STATE_HOME": str(folder / "state"), "QUARTET_LOCK_FILE": str(folder / "lock")}
        self.controller("pki", "init", "pki")

    def run(self, *command: object, codes: tuple[int, ...] = (0,)) -> Cost:
        with (self.folder / "log").open("w+") as log:
            started = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), cwd=self.folder, env=self.env, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode not in codes:
                log.seek(0)
                raise SystemExit(f"{command} exited with {process.returncode}:\n{log.read()}")
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)

    def controller(self, *arguments: object) -> Cost:
        """Any verdict will do."""
        return self.run(self.programs / "controller", *arguments, codes=(0, 1, 3))

    def submit(self, plan: dict[str, Any], *arguments: str) -> Cost:
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "plan.json").write_text(json.dumps(plan))
        return self.controller("submit", "plan.json", "--output-dir", "out", *arguments)

    @contextmanager
    def background(self, *command: object, lock: str = "lock") -> Iterator["subprocess.Popen[str]"]:
        env = self.env | {"QUARTET_LOCK_FILE": str(self.folder / lock)}
        words = list(map(str, command))
        with subprocess.Popen(words, cwd=self.folder, env=env, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def agents(self, count: int) -> Iterator[list[int]]:
        """Starts agents with empty stores, each as a machine of its own, and gives their process ids."""
        fleet = "[tls]\nca = 'pki/ca.pem'\ncert = 'pki/controller.pem'\nkey = 'pki/controller.key'\n"
        pids = []
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder / "agents")
            for name in (f"h{number}" for number in range(count)):
                if not (self.folder / f"pki/{name}.pem").exists():
                    self.controller("pki", "issue", "pki", "--host", name)
                # A sandbox costs a rule for each neighbour of what it hides, and real hosts have no such neighbours.
                home = self.folder / "agents" / name[-1] / name
                home.mkdir(parents=True)
                shutil.copy(self.folder / f"pki/{name}.key", home)
                flags = f"--state-dir {home}/state --ca pki/ca.pem --cert pki/{name}.pem --key {home}/{name}.key"
                serve = [self.programs / "agent", "serve", "--listen", "127.0.0.1:0", *flags.split()]
                agent = stack.enter_context(self.background(*serve, lock=f"{name}.lock"))
                assert agent.stderr
                address = agent.stderr.readline().split()[2]
                # An agent whose log nobody reads would stall once the pipe was full.
                agent.stderr.close()
                fleet += f"[hosts.{name}]\naddress = '{address}'\n"
                pids.append(agent.pid)
            (self.folder / "fleet.toml").write_text(fleet)
            yield pids

    @contextmanager
    def ssh(self) -> Iterator[list[str]]:
        """Gives the command that reaches this machine over a connection that is already open."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        key = self.folder / "ssh-key"
        if not key.exists():
            self.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        settings = f"ListenAddress=127.0.0.1:{port} AuthorizedKeysFile={key}.pub StrictModes=no PidFile=none"
        # An empty home keeps the user's shell start-up out of the peer's time.
        settings += f" SetEnv=HOME={self.folder} LogLevel=INFO"
        daemon = ["/usr/sbin/sshd", "-D", "-e", "-f", "/dev/null", "-h", key, *(f"-o{it}" for it in settings.split())]
        options = f"-F /dev/null -q -p {port} -i {key} -S {self.folder}/master -l {getpass.getuser()}"
        ssh = ["ssh", *options.split(), "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]
        with self.background(*daemon) as sshd:
            assert sshd.stderr
            sshd.stderr.readline()
            self.run(*ssh, "-M", "-N", "-f", "127.0.0.1")
            try:
                yield ssh
            finally:
                self.run(*ssh, "-O", "exit", "127.0.0.1")


def memory_mb(pid: int, field: str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6
