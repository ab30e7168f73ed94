"""A user's tests, and the spec, with `--c10d-emulate cuda`."""

FAIL = ("test_bare_barrier_on_a_guessed_device[nccl-w2]", "test_call_that_is_not_emulated[nccl-w1]")


def test_users_tests_behave_as_on_hardware(emulating_project):
    ran = emulating_project.add("on_emulated_gpus").pytest("--c10d-emulate", "cuda")
    assert len(ran.tests) > len(FAIL), ran.stdout + ran.stderr
    for name in ran.tests.keys() - FAIL:
        ran.assert_passed(name)
    hang, not_emulated = (ran.failure(name).text for name in FAIL)
    assert "dist.all_reduce" in hang
    assert "hang" in hang.lower()
    assert "c10d-cts emulator: cudaIpcGetMemHandle is not emulated" in not_emulated


def test_results_say_so_and_count_as_no_hardware(emulating_project):
    ran = emulating_project.cli(
        *("run", "--emulate", "cuda", "--variant", "eager", "--requirement", "init.identity"),
        *("--require", "emulated", "--require", "gpu", "--report-dir", "report"),
    )
    assert ran.code == 1
    assert "gpu was required, but nothing ran on it" in ran.stdout
    assert "emulated was required" not in ran.stdout
    report = ran.report()
    assert {(row["status"], row["emulated"]) for row in report["results"]} == {("pass", True)}
    assert all(setup["emulated"] for setup in report["setups"])
    assert "nccl eager (emulated cuda)" in ran.stdout
    for name in ("summary.md", "index.html", "junit.xml"):
        assert "emulated cuda" in (ran.folder / "report" / name).read_text()


def test_rerun_command_keeps_the_number_of_devices(emulating_project):
    ran = emulating_project.cli(
        *("run", "--emulate", "cuda", "--emulate-devices", "2", "--variant", "eager"),
        *("--requirement", "collectives.strided-layouts", "--script-seconds", "0"),
        *("--report-dir", "report", "--", "-k", "scatter and column and not reduce"),
    )
    [known_failure] = ran.report()["results"]
    assert "--emulate=cuda --emulate-devices=2" in known_failure["rerun"]
