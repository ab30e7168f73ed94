"""What real runs leave on the disk: enough to join them, and no secret."""

import os
import signal

from support.processes import Doorbell

from c10d_cts.reports.analysis.conformance import summarize
from c10d_cts.reports.analysis.merge import join
from c10d_cts.reports.storage import loading

SECRET = "correct-horse-battery"


def test_killed_run_can_be_published_and_holds_no_secret(project, monkeypatch, command):
    for name in ("C10D_CTS_SECRET", "GLOO_AUTH_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("GLOO_PLUGIN", "https://me:hunter2@host.invalid/")
    monkeypatch.setenv("UNRELATED", "nobody's business")
    monkeypatch.setenv("MISBEHAVE", "1")
    with Doorbell(project.path) as doorbell:
        project.add("small_spec")
        process, finish = project.start_pytest(
            "-n1", "--c10d-backend=gloo", "--c10d-report-dir=report", "-o", "api_key=hunter2"
        )
        doorbell.wait(process)
    os.killpg(process.pid, signal.SIGKILL)
    folder = finish().folder / "report"
    report = loading.load(folder).report
    assert [row.status for row in report.results] == ["pass", "pass", "fail", "not_run"]
    assert "the token is [redacted]" in report.results[2].detail
    assert report.command.endswith("--c10d-report-dir=report -o 'api_key=[redacted]'")
    (setup,) = report.setups
    assert (setup.implementation, setup.launcher) == ("ProcessGroupGloo", "fork")
    assert "cores" in setup.hardware
    assert setup.settings["GLOO_PLUGIN"] == "https://[redacted]@host.invalid/"
    assert "GLOO_AUTH_TOKEN" not in setup.settings
    text = (folder / "journal.jsonl").read_text()
    assert not [word for word in (SECRET, "hunter2", "UNRELATED") if word in text]
    ran = command("publish", folder, "-o", project.path / "site")
    assert (ran.code, "interrupted" in ran.err) == (0, True)
    assert "was interrupted" in (project.path / "site" / "index.html").read_text()


def test_shards_by_node_id_and_by_keyword_cover_the_spec_only_together(project):
    project.add("small_spec")
    picked = "test_small_spec.py::test_passes[gloo-w2]"
    project.pytest("--c10d-backend=gloo", "--c10d-report-dir=one", picked)
    project.pytest("--c10d-backend=gloo", "--c10d-report-dir=rest", "-k", "not (passes and w2)")
    one, rest = (loading.load(project.path / name) for name in ("one", "rest"))
    assert one.report.filtered
    assert not (one.folder / "journal.jsonl").exists()
    verdicts = [
        [summary.verdict.text for summary in summarize(join(sources))]
        for sources in ([one], [rest], [one, rest])
    ]
    assert verdicts == [["no verdict: only part of the spec ran"]] * 2 + [["conforms"]]
