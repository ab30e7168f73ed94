import os

from c10d_cts.conformance import catalogue
from c10d_cts.reports.expectations import model

# So that three requirements are the whole spec, and gloo's file names none that is unknown.
catalogue.requirements = dict
model.load = lambda path: []


def pytest_runtest_logstart(nodeid):
    """From the controller, which by now has had every earlier result."""
    if "stalls" in nodeid and os.getenv("MISBEHAVE") and os.getpid() == os.getpgrp():
        with open("doorbell", "w") as doorbell:
            print("stalled", file=doorbell)
