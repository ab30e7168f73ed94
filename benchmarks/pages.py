"""How the site's costs grow with its results: python benchmarks/pages.py REPORT

It publishes the report as it is, and then as ten torch versions, and opens both in Chromium.
"""

from __future__ import annotations

import dataclasses
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from c10d_cts.reports.model import Report
from c10d_cts.reports.storage import loading

_ROUNDS = 3
_ACTIONS = {
    "filter": "document.querySelector('[name=differences]').click()",
    "open a cell": "document.querySelector('tr:not([hidden]) .deviates a').click()",
}
_NEXT_FRAME = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def publish(report: Report, copies: int, folder: Path) -> dict[str, float]:
    paths = [folder / f"{number}.json" for number in range(copies)]
    for number, path in enumerate(paths):
        path.write_text(dataclasses.replace(report, environment={"torch": f"3.{number}"}).to_text())
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "c10d_cts", "publish", *map(str, paths), "-o", str(folder)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return {
        "results": copies * len(report.results),
        "page, kB": (folder / "index.html").stat().st_size / 1000,
        "publish, ms": 1000 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before),
    }


def browse(browser: Browser, folder: Path) -> dict[str, float]:
    """Processor time of the page's main thread, which other load on the host hardly changes."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.goto((folder / "index.html").as_uri())
    spent, figures = 0.0, {}
    for name, action in {"load": "0", **_ACTIONS}.items():
        page.evaluate(f"{action}; {_NEXT_FRAME}")
        metrics = {m["name"]: m["value"] for m in session.send("Performance.getMetrics")["metrics"]}
        figures[f"{name}, ms"] = 1000 * (metrics["TaskDuration"] - spent)
        spent = metrics["TaskDuration"]
    page.close()
    return figures


def main() -> None:
    report = loading.load(Path(sys.argv[1])).report
    with sync_playwright() as playwright:
        chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        browser = playwright.chromium.launch(executable_path=chromium)
        columns = []
        for copies in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                made = publish(report, copies, Path(folder))
                rounds = [browse(browser, Path(folder)) for _ in range(_ROUNDS)]
            columns.append(made | {k: statistics.median(r[k] for r in rounds) for k in rounds[0]})
    small, large = columns
    for name in small:
        print(
            f"{name:<16}{small[name]:>10.0f}{large[name]:>10.0f}{large[name] / small[name]:>7.1f}x"
        )


if __name__ == "__main__":
    main()
