"""A plugin for runs whose every start hangs for good, and so needs no long deadline."""

from c10d_cts.fixtures.controller import pool, startup_failures

startup_failures.STARTUP_SECONDS, startup_failures.BRIEF_SECONDS = 1, 0.2
_probe = pool.Pool.probe


def probe(self, function, *arguments):
    pool.STARTUP_SECONDS = 1 if "stuck" in arguments else 60
    try:
        return _probe(self, function, *arguments)
    finally:
        pool.STARTUP_SECONDS = 60


pool.Pool.probe = probe
