"""Separate hosts on one machine: each has its own network, processes, name and home.

They are joined by a bridge with no route out. `ray stop` kills by name, and is safe inside them.
"""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, wait_until

ADDRESSES = {"laptop": "10.77.0.1", "head": "10.77.0.10", "worker": "10.77.0.11"}
_SSHD = shutil.which("sshd", path="/usr/sbin:/usr/bin:/sbin")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or not (_SSHD and all(map(shutil.which, ("ip", "rsync", "ssh", "nsenter")))),
    reason="needs root, iproute2, openssh-server and rsync",
)


def _numerics():
    """The switches that choose kernels and threads. Hosts must share them to agree bit for bit."""
    libraries = "OPENBLAS_", "MKL_", "OMP_", "ATEN_", "ONEDNN_", "DNNL_", "NPY_"
    return {key: value for key, value in os.environ.items() if key.startswith(libraries)}


class Host:
    def __init__(self, name, folder):
        self.name, self.address, self.home = name, ADDRESSES[name], folder / name
        (self.home / "pcbias-env").mkdir(parents=True)
        (self.home / ".profile").write_text(". ~/.bashrc\n")
        exports = (f"export {key}={shlex.quote(value)}\n" for key, value in _numerics().items())
        (self.home / ".bashrc").write_text("".join(exports))
        others = [
            line for line in Path("/etc/passwd").read_text().splitlines() if line[:5] != "root:"
        ]
        (self.home / "passwd").write_text(
            "\n".join([f"root::0:0::{self.home}:/bin/bash", *others, ""])
        )
        names = "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        (self.home / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        unshare = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--kill-child"]
        reaper = "touch ready; while true; do sleep 1000; done"  # As PID 1, bash reaps orphans.
        self._init = subprocess.Popen(
            [*unshare, "--mount-proc", "bash", "-c", reaper], cwd=self.home
        )
        wait_until((self.home / "ready").exists)
        self.run(
            f"""hostname {name}; ip link set lo up
            for d in /tmp/ray /tmp/pcbias-user-0 /run /dev/shm; do
                mkdir -p $d; mount -t tmpfs none $d
            done
            mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts
            mount --bind -o ro {shlex.quote(sys.prefix)} pcbias-env
            installed=pcbias-env/installed-cluster,encoders
            echo "$(cut -d' ' -f1,2 $installed) $HOME/pcbias-src" > stamp
            mount --bind stamp $installed"""  # With no network, skip the install.
        )

    def start(self, script, **options):
        pid = self._init.pid
        enter = [
            "nsenter",
            "-t",
            str(pid),
            "-n",
            "-m",
            "-u",
            f"--pid=/proc/{pid}/ns/pid_for_children",
        ]
        environment = {"HOME": str(self.home), "PATH": f"{self.home}/pcbias-env/bin:{_PATH}"}
        environment |= {"USER": "root", "RAY_USAGE_STATS_ENABLED": "0"} | _numerics()
        command = [*enter, "bash", "-ec", f"cd; {script}"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, text=True, **options
        )

    def run(self, script, status=0):
        process = self.start(script)
        output = process.communicate(timeout=500)[0]
        assert process.returncode == status, output
        return output

    def plug_into(self, laptop):
        link = f"ip link add {self.name} type veth peer name eth0 netns {self._init.pid}"
        subprocess.run(["nsenter", "-t", str(laptop._init.pid), "-n", *link.split()], check=True)
        laptop.run(f"ip link set {self.name} master lan up")
        self.run(f"ip address add {self.address}/24 dev eth0; ip link set eth0 up")

    def serve_ssh(self, key):
        options = f"-o AuthorizedKeysFile={key}.pub -o StrictModes=no -o PasswordAuthentication=no"
        self.run(f"mkdir /run/sshd; {_SSHD} -f /dev/null -h {key} {options} -o PermitRootLogin=yes")

    def stop(self):
        self._init.kill()
        self._init.wait()


@contextlib.contextmanager
def network(folder, *names, shared_code=False):
    """A laptop and the named hosts, which it can log in to with `folder/key`."""
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True
    )
    with contextlib.ExitStack() as stack:
        hosts = []
        for name in ("laptop", *names):
            hosts.append(Host(name, folder))
            stack.callback(hosts[-1].stop)
        laptop = hosts[0]
        laptop.run(f"ip link add lan up type bridge; ip address add {laptop.address}/24 dev lan")
        for host in hosts[1:]:
            host.plug_into(laptop)
            host.serve_ssh(folder / "key")
            # Its only copy of the code must be the one that Ray ships.
            if host.name == "worker" and not shared_code:
                host.run(f"mount -t tmpfs none {shlex.quote(str(ROOT / 'pcbias'))}")
        yield hosts
