"""Runs across network namespaces, which share neither the project's folder nor a clock."""

import contextlib
import os
import shlex
import subprocess
import sys

import psutil
import pytest
from support.namespaces import Hosts, Unavailable
from support.processes import Doorbell, survivors
from support.project import BACKSTOP_SECONDS

SECRET = "a secret that no file may hold"


@pytest.fixture
def make_hosts(project, tmp_path, monkeypatch):
    monkeypatch.setenv("C10D_CTS_SECRET", SECRET)
    with contextlib.ExitStack() as stack:

        def make(count):
            try:
                hosts = stack.enter_context(contextlib.closing(Hosts(count, tmp_path)))
            except Unavailable as error:
                pytest.skip(str(error))
            for host in hosts[1:]:
                hosts.hide(host, project.path)
            return hosts

        yield make


def torchrun(hosts, number):
    meeting = ("--master-addr", hosts[0].name, "--master-port=29500")
    return (
        "-m",
        "torch.distributed.run",
        f"--nnodes={len(hosts.all)}",
        f"--node-rank={number}",
        *meeting,
    )


@contextlib.contextmanager
def other_hosts(hosts, arguments, logs, **env):
    """The same command on every host but the first."""
    processes = []
    for number, host in enumerate(hosts[1:], 1):
        with (logs / f"{host.name}.log").open("w") as log:
            command = [*host.enter, sys.executable, *torchrun(hosts, number), *arguments]
            options = {"stdout": log, "stderr": log, "env": {**os.environ, **env}}
            processes.append(subprocess.Popen(command, **options))
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def on(host, folder):
    return [*host.enter, f"--wd={folder}"]


def family_of(processes):
    tops = [psutil.Process(process.pid) for process in processes]
    return [each for top in tops for each in (top, *top.children(recursive=True))]


def command_lines(family):
    lines = []
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            lines += process.cmdline()
    return " ".join(lines)


def test_torchrun_on_three_hosts_with_a_link_cut(project, make_hosts, tmp_path):
    hosts = make_hosts(3)
    project.add("across")
    arguments = ("-m", "pytest", "--c10d-launcher=torchrun", "--c10d-require=multi_node")
    with other_hosts(hosts, arguments, tmp_path) as others, Doorbell(project.path) as doorbell:
        first, finish = project.start_python(
            *torchrun(hosts, 0), *arguments, "-p", "transcript", under=on(hosts[0], project.path)
        )
        doorbell.wait(first)
        family = family_of([first, *others])
        assert SECRET not in command_lines(family)
        hosts.cut(hosts[2])
        run = finish()
        assert [process.wait(BACKSTOP_SECONDS) for process in others] == [1, 1]
    assert survivors(family) == []
    assert run["test_places[gloo-w4]"].properties["places"] == [
        ["host-a", 0, True],
        ["host-a", 1, True],
        ["host-b", 0, False],
        ["host-c", 0, False],
    ]
    assert ">       assert rank.index != 3" in run.failure("test_failure_elsewhere[gloo-w4]").text
    run.assert_passed("test_one_host")
    run.assert_passed("test_devices[reference_device-w2]")
    assert "lost the host host-c" in run.failure("test_cut[gloo-w4]").text
    assert run["test_afterwards"].text == "the host host-c was lost earlier in this run"
    assert "was required" not in run.stdout
    logs = [(tmp_path / f"{host.name}.log").read_text() for host in hosts[1:]]
    assert "host-c has lost the first host" in logs[1]
    assert SECRET not in "".join([run.stdout, *logs])


def test_a_host_with_another_torch_is_refused_by_name(project, make_hosts, tmp_path):
    hosts = make_hosts(2)
    (tmp_path / "torch-9.9.dist-info").mkdir()
    (tmp_path / "torch-9.9.dist-info/METADATA").write_text("Name: torch\nVersion: 9.9\n")
    arguments = ("-m", "c10d_cts", "run", "--launcher=torchrun", "--backend=gloo")
    with other_hosts(hosts, arguments, tmp_path, PYTHONPATH=str(tmp_path)) as (other,):
        _, finish = project.start_python(
            *torchrun(hosts, 0), *arguments, under=on(hosts[0], project.path)
        )
        run = finish()
        assert other.wait(BACKSTOP_SECONDS) != 0
    assert run.code != 0
    for said in (run.stdout, (tmp_path / "host-b.log").read_text()):
        assert "host-b has torch 9.9, but host-a has 2." in said


@pytest.mark.parametrize(
    ("mpirun", "shell_flags"),
    [("openmpi", "--mca plm_rsh_agent"), ("mpich", "-launcher ssh -launcher-exec")],
    indirect=["mpirun"],
    ids=["openmpi", "mpich"],
)
def test_mpirun_on_two_hosts_gives_one_report(project, make_hosts, tmp_path, mpirun, shell_flags):
    hosts = make_hosts(2)
    hosts.write_remote_shell(tmp_path / "ssh")
    _, finish = project.start_python(
        *("-m", "c10d_cts", "run", "--hosts=host-a,host-b", "--report-dir=report"),
        f"--mpirun={mpirun} {shell_flags} {shlex.quote(str(tmp_path / 'ssh'))}",
        *("--backend=gloo", "--requirement=barrier.holds-until-last-rank", "--world-size=2"),
        "--require=multi_node",
        under=on(hosts[0], project.path),
    )
    run = finish()
    assert run.code == 0, run.stdout
    assert [result["status"] for result in run.report()["results"]] == ["pass"]
    assert "host-b" in (project.path / "report/report.json").read_text()


@pytest.mark.parametrize("mpirun", ["openmpi"], indirect=True)
def test_mpirun_names_a_host_that_is_lost_between_tests(project, make_hosts, tmp_path, mpirun):
    hosts = make_hosts(2)
    hosts.write_remote_shell(tmp_path / "ssh")
    command = [mpirun, "--mca", "plm_rsh_agent", str(tmp_path / "ssh")]
    project.write(
        "launch.py",
        f"""
        import os
        from c10d_cts.fixtures.launching import channel, job
        from c10d_cts.fixtures.launching.launchers import Launchers
        from c10d_cts.fixtures.launching.seam import LaunchOptions, Order

        channel.SILENCE_SECONDS = job._EXIT_SECONDS = 2
        options = LaunchOptions(1, (), {command}, ["host-a", "host-b"], dict(os.environ))
        launcher = Launchers(options).get("mpirun")
        with open("doorbell", "w") as doorbell:
            print(*launcher.meet(), file=doorbell)
        open("cut").read()
        try:
            launcher.start(Order(2, os.environ))
        finally:
            launcher.close(1)
        """,
    )
    os.mkfifo(project.path / "cut")
    with Doorbell(project.path) as doorbell:
        process, finish = project.start_python("launch.py", under=on(hosts[0], project.path))
        assert doorbell.wait(process) == "host-a host-b"
    family = family_of([process])
    hosts.cut(hosts[1])
    (project.path / "cut").write_text("")
    assert "HostLost: lost the host host-b" in finish().stdout
    assert survivors(family) == []
