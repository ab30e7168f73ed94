import pytest

UNDER_TORCHRUN = {"TORCHELASTIC_RUN_ID": "1", "GROUP_WORLD_SIZE": "2", "LOCAL_RANK": "0"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--c10d-launcher=mpirun", "--c10d-mpirun=nowhere"], "nowhere was not found"),
        (["--c10d-launcher=mpirun", "--c10d-mpirun=true"], "is neither Open MPI's nor MPICH's"),
        (["--c10d-mpirun='open"], "No closing quotation"),
        (["--c10d-hosts=a:2,b:2"], "'a:2' is no host name"),
        (["--c10d-hosts=-oProxyCommand"], "is no host name"),
        (["--c10d-hosts=a,b", "--c10d-launcher=fork"], "hosts are for mpirun, not fork"),
        (["--c10d-hosts=a,b", "-n1"], "cannot take -n"),
    ],
)
def test_bad_flags(project, arguments, message):
    run = project.pytest(*arguments)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert message in run.stderr


@pytest.mark.parametrize("host", ["0", "1"])
def test_every_host_asks_for_the_secret(project, monkeypatch, host):
    for name, value in {**UNDER_TORCHRUN, "GROUP_RANK": host, "C10D_CTS_SECRET": "short"}.items():
        monkeypatch.setenv(name, value)
    run = project.pytest("--c10d-launcher=torchrun")
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "needs the same C10D_CTS_SECRET" in run.stderr
