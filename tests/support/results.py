"""Results and reports to feed the code in `reports/`."""

import dataclasses

from c10d_cts.reports.model import Clause, Report, Result

_PASS = Result("p2p.order", "p2p", "core", "gloo", "default", "cpu", "w2", 2, "pass")


def result(status="pass", **fields):
    return dataclasses.replace(_PASS, status=status, **fields)


def report(*results, **fields):
    names = dict.fromkeys(each.requirement for each in results)
    spec = [Clause(name, "p2p", "core", "It holds.", "a test", []) for name in names]
    whole = Report("0.1.0", True, False, 0, {"torch": "2.13.0"}, spec, list(results), [])
    return dataclasses.replace(whole, **fields)
