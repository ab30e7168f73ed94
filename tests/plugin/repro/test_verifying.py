import pytest
from support.reports import result

from c10d_cts.options import Overrides
from c10d_cts.repro.verifying import ReproVerifier
from c10d_cts.results.payload import Payload, ReproScript


def test_no_script_is_started_once_the_time_is_up(tmp_path):
    failed = result("fail", expected=False, repro="repro/a.py")
    report = pytest.TestReport("a", ("a", 0, "a"), {}, "failed", "", "call")
    script = ReproScript(failed.repro, "raise SystemExit(1)", "", False, {})
    Payload(result=failed, script=script).attach_to(report)
    verifier = ReproVerifier(tmp_path, 1000, Overrides(ends_at=0))
    verifier.pytest_runtest_logreport(report)
    assert verifier.amend([failed], tmp_path) == [failed]
    assert (tmp_path / failed.repro).is_file()
