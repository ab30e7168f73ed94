"""Whether `c10d-cts bench` can be believed, on gloo: four checks, each against the same run.

1. From 1 MiB up, its times are within 10% of a bare loop's, which takes turns with its rounds.
2. A planted slow rank is named.
3. A planted slowdown of two fails `--baseline`.
4. Reruns of the unchanged backend do not, and name no rank.

After a ratio to the baseline, ! means slower, and ? too noisy to judge.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SUBJECTS = Path(__file__).parent / "subjects"
BENCH = [sys.executable, "-m", "c10d_cts", "bench", "--backend", "gloo", "--op", "all_reduce"]
SWEEP = ["-e", "16M", "-f", "8"]
TOLERANCE = 0.1


def bench(folder: Path, *arguments: str, **env: str) -> tuple[int, str, list[dict]]:
    done = subprocess.run(
        [*BENCH, "--report-dir", str(folder), *arguments],
        cwd=SUBJECTS,
        env={**os.environ, **env},
        capture_output=True,
        text=True,
    )
    if done.returncode > 1 or not (folder / "report.json").exists():
        sys.exit(f"bench failed:\n{done.stdout}{done.stderr}")
    return done.returncode, done.stdout, json.loads((folder / "report.json").read_text())["timings"]


def agrees_with_bare_loop(folder: Path) -> bool:
    log = folder / "bare.jsonl"
    sweep = ["-b", "1M", "-e", "16M", "-N", "41", "--", "-p", "bare_loop"]
    _, _, rows = bench(folder / "paired", *sweep, BENCH_RESULTS=str(log))
    bare = collections.defaultdict(list)
    for size, seconds in map(json.loads, log.read_text().splitlines()):
        bare[size].append(seconds * 1e6)
    ratios = []
    for row in rows:
        loop = statistics.median(bare[row["bytes"]])
        ratios.append(row["median_us"] / loop)
        print(
            f"{row['bytes'] >> 20:4} MiB: bench {row['median_us']:8.0f} us, "
            f"bare loop {loop:8.0f} us, ratio {ratios[-1]:.3f}"
        )
    return len(ratios) == 5 and all(abs(ratio - 1) <= TOLERANCE for ratio in ratios)


def names_slow_rank(folder: Path) -> bool:
    planted = ["--backend-import", "slowed"]
    _, text, rows = bench(folder / "rank", *SWEEP, *planted, BENCH_SLOWED="rank")
    print(f"slow rank 1: the straggler at each size is {[row['straggler'] for row in rows]}")
    return "Rank 1 is a straggler" in text


def against_baseline(folder: Path, name: str, *arguments: str, **env: str) -> tuple[int, str]:
    code, text, rows = bench(
        folder / name, *SWEEP, "--baseline", str(folder / "baseline"), *arguments, **env
    )
    marks = (f"{'!' * row['slower']}{'?' * row['unsure']}" for row in rows)
    ratios = (
        f"{r['median_us'] / r['baseline_us']:.2f}{m}" for r, m in zip(rows, marks, strict=True)
    )
    load = f"other load {rows[0]['other_load']:.0%}"
    print(f"{name}: exit code {code}, {load}, times the baseline {' '.join(ratios)}")
    return code, text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reruns", type=int, default=10)
    reruns = parser.parse_args().reruns
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checks = {
            "within 10% of a bare loop": agrees_with_bare_loop(folder),
            "the slow rank is named": names_slow_rank(folder),
        }
        bench(folder / "baseline", *SWEEP)
        code, text = against_baseline(
            folder, "twice as slow", "--backend-import", "slowed", BENCH_SLOWED="twice"
        )
        checks["twice as slow fails"] = code == 1 and "slower than the baseline" in text
        same = [against_baseline(folder, f"rerun {n + 1}") for n in range(reruns)]
        checks[f"{reruns} reruns pass"] = not any(code for code, _ in same)
        checks["and name no rank"] = not any("is a straggler" in text for _, text in same)
    for check, held in checks.items():
        print(f"{'yes' if held else 'NO ':3}  {check}")
    return 0 if all(checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
