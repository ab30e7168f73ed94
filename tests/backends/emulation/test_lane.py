"""Rehearsing the gpu lane."""


def test_emulated_lane_has_no_timings_and_is_no_hardware(emulating_project):
    chosen = ["--backend=nccl", "--variant=default", "--requirement=devices.results-stay-in-place"]
    run = emulating_project.cli("lane", "gpu", "--emulate=cuda", *chosen, "--report-dir=report")
    assert run.code == 0, run.stdout
    assert (run.report()["timings"], run.report()["ran"]) == ([], ["emulated", "nccl"])
