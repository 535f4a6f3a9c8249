"""A real Slurm with two nodes, all on loopback and all in one folder."""

import getpass
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.programs import free_port, program
from tests.support.redis import eventually

NODES = ("one", "two")
_MUNGE_FILES = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}

_SETTINGS = """
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
{nodes}
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@dataclass(frozen=True)
class Cluster:
    environment: dict[str, str]

    def run(self, name: str, *arguments: object, cwd: Path | None = None) -> str:
        command = [program("sbatch").with_name(name), *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def state(self, job: str) -> str:
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)

    def ended(self, job: str) -> str:
        """Its last state."""
        eventually(lambda: self.state(job) not in ("PENDING", "RUNNING", "COMPLETING"), "the job's end", 240)
        return self.state(job)


@contextmanager
def running_cluster() -> Iterator[Cluster]:
    with ExitStack() as stack:
        # A socket's path must be short.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="slurm-")))
        host = socket.gethostname().partition(".")[0]
        nodes = [f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={free_port()} CPUs=1" for name in NODES]
        settings = {"host": host, "port": free_port(), "user": getpass.getuser(), "nodes": "\n".join(nodes)}
        (folder / "slurm.conf").write_text(_SETTINGS.format(folder=folder, **settings))
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        path = os.pathsep.join(
            [str(Path(sys.executable).parent), str(program("redis-server").parent), os.environ["PATH"]]
        )
        cluster = Cluster(os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path})

        def start(*command: object) -> None:
            process = subprocess.Popen(list(map(str, command)), env=cluster.environment, cwd=folder)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        files = (f"--{name}={folder}/munge.{suffix}" for name, suffix in _MUNGE_FILES.items())
        start(program("munged"), "--foreground", "--force", *files)
        eventually((folder / "munge.socket").exists, "munge")
        start(program("slurmctld"), "-D")
        for name in NODES:
            start(program("slurmd"), "-D", "-N", name)
        eventually(lambda: cluster.run("sinfo", "--noheader", "--format=%D %T") == "2 idle", "both nodes")
        try:
            yield cluster
        finally:
            cluster.run("scancel", "--partition=all")
            eventually(lambda: not cluster.run("squeue", "--noheader"), "the last job's end")
