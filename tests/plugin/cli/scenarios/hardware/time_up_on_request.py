"""`c10d-cts`, whose `--minutes` are up once the outer test opens the pipe `time-up`."""

import sys
import time

from c10d_cts import cli
from c10d_cts.lane.time_limit import TimeLimit

watch = TimeLimit._watch


def watch_on_request(self):
    with open("time-up"):
        self._ends_at = time.monotonic()
    watch(self)


TimeLimit._watch = watch_on_request
sys.exit(cli.main())
