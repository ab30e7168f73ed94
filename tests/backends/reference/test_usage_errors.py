"""The reference backends tell a library's author about mistakes that hang real jobs."""

from support.project import once


@once
def run(project):
    return project.add("careless").pytest()


def place(run, comment):
    lines = (run.folder / "test_careless.py").read_text().splitlines()
    return f"test_careless.py:{next(n for n, line in enumerate(lines, 1) if comment in line)}"


def test_a_dropped_work_is_named_with_its_line(run):
    text = run.failure("test_dropped_work[reference-w2]").text
    assert f"{place(run, '# dropped')}: the Work of all_reduce was never waited for" in text
    run.assert_passed("test_careful[reference-w2]")


def test_the_hang_after_a_guessed_device_points_at_the_barrier(run):
    test = run.failure("test_guessed_device[reference_device-w2]")
    assert test.headline.startswith("hang: ")
    assert f"{place(run, '# guesses')}: barrier guessed device virtual:1" in test.text
