"""Several hosts on one machine. Each has its own network, name, clock and mounts."""

import contextlib
import subprocess
from dataclasses import dataclass

_SUBNET = "10.77.0"
_HOLD = "echo $$; exec cat >/dev/null"  # Until we close its input, however we end.


class Unavailable(Exception):
    pass


@dataclass
class Host:
    name: str
    address: str
    enter: list[str]
    """Put before a command, to run it on this host."""


class Hosts:
    """All inside one user namespace, so that it needs no root and touches nothing outside."""

    def __init__(self, count, folder):
        self._holders = contextlib.ExitStack()
        self.all = []
        try:
            self._build(count, folder)
        except (OSError, Unavailable) as error:
            self.close()
            raise Unavailable(f"cannot make namespaces here: {error}") from None

    def __iter__(self):
        return iter(self.all)

    def __getitem__(self, number):
        return self.all[number]

    def hide(self, host, folder):
        _run(*host.enter, "mount", "-t", "tmpfs", "none", folder)

    def cut(self, host):
        """Packets vanish, and neither side is told."""
        _run(*self._switch, "ip", "link", "set", host.name, "nomaster")

    def write_remote_shell(self, path):
        """A stand-in for ssh, through which mpirun reaches these hosts."""
        # Its caller is in the user namespace already.
        hops = {h.name: " ".join(word for word in h.enter if word != "--user") for h in self}
        cases = "".join(f"  {name}) enter='{hop}' ;;\n" for name, hop in hops.items())
        path.write_text(
            '#!/bin/sh\nwhile [ "${1#-}" != "$1" ]; do shift; done\n'
            f'case $1 in\n{cases}  *) echo "no such host: $1" >&2; exit 255 ;;\nesac\n'
            'shift\nexec $enter env -i PATH="$PATH" HOME="$HOME" sh -c "$*"\n'
        )
        path.chmod(0o755)

    def close(self):
        self._holders.close()

    def _build(self, count, folder):
        pid = self._hold("unshare", "--user", "--map-root-user", "--net")
        switch = self._switch = _entering(pid, "--net")
        _run(*switch, "sh", "-ec", "ip link add switch type bridge; ip link set switch up")
        names = {f"host-{chr(97 + n)}": f"{_SUBNET}.{n + 1}" for n in range(count)}
        table = folder / "hosts"
        table.write_text("127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in names.items()))
        for number, (name, address) in enumerate(names.items()):
            clock = ("--time", f"--monotonic={number * 100_000}", "--fork")
            pid = self._hold(*switch, "unshare", "--net", "--uts", "--mount", *clock)
            host = Host(name, address, _entering(pid, "--net", "--uts", "--mount", "--time"))
            cable = f"ip link add {name} type veth peer name eth0 netns {pid}"
            _run(*switch, "sh", "-ec", f"{cable}; ip link set {name} master switch up")
            plug = f"ip address add {address}/24 dev eth0; ip link set eth0 up; ip link set lo up"
            _run(*host.enter, "sh", "-ec", f"{plug}; hostname {name}")
            _run(*host.enter, "mount", "--bind", table, "/etc/hosts")
            self.all.append(host)

    def _hold(self, *command):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = subprocess.Popen([*command, "sh", "-c", _HOLD], text=True, **pipes)
        pid = self._holders.enter_context(holder).stdout.readline().strip()
        if not pid:
            raise Unavailable(holder.stderr.read().strip())
        return pid


def _entering(pid, *kinds):
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *kinds]


def _run(*command):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ran.returncode:
        raise Unavailable(ran.stderr.strip())
