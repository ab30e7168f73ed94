"""The search as `c10d-cts fuzz` runs it, on programs of exactly ten ops."""

import json
import os
import time
from pathlib import Path

from c10d_cts import CORE, requirement
from c10d_cts.conformance.programs.generation import THEMES, sketches
from c10d_cts.conformance.programs.normalize import legal
from c10d_cts.conformance.programs.repro.script_body import Body

FOLDER, COUNT = Path(os.environ["BENCH_FOLDER"]), int(os.environ["BENCH_COUNT"])


def cpu_seconds(world):
    return time.process_time() + sum(world.run(lambda rank: time.process_time()))


@requirement("programs.benchmark", level=CORE, basis="none")
def test_search(world, c10d_search):
    """Drawing, steering, sending, interpreting and checking are all in the time."""

    def ten_op_programs(seed, count):
        ran = []
        drawn = sketches(2, list(THEMES.values()), seed, per_theme=25, length=range(12, 13))
        while len(ran) < count:
            program = legal(next(drawn), c10d_search.steering)
            program = legal(program._replace(ops=program.ops[:10]), c10d_search.steering)
            if len(program.ops) == 10:
                assert c10d_search.run(program) is None
                ran.append(program)
        return ran

    ten_op_programs("warm-up", 60)
    start, cpu = time.perf_counter(), cpu_seconds(world)
    programs = ten_op_programs("timed", COUNT)
    (FOLDER / "seconds").write_text(
        json.dumps([time.perf_counter() - start, cpu_seconds(world) - cpu])
    )
    accepted = (legal(each, c10d_search.steering).with_groups_destroyed() for each in programs)
    bodies = ["\n".join(Body(each, None, on_device=False).lines()) for each in accepted]
    (FOLDER / "bodies.json").write_text(json.dumps(bodies))
