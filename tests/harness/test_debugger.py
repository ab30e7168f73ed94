"""`breakpoint()` in a rank."""

from support.project import once

TESTS = """
import pytest

def test_one_rank(rank):
    secret = 40 + rank.index
    if rank.index == 1:
        breakpoint()
    secret += 100
    rank.sync()

def test_every_rank(rank):
    breakpoint()

@pytest.mark.world(timeout=2)
def test_long_pause(rank):
    if rank.index == 1:
        breakpoint()
    rank.sync()

def test_captured_again(rank):
    print("hidden")

def test_quit(rank):
    if rank.index == 1:
        breakpoint()
    rank.sync()

def test_end_of_input(rank):
    if rank.index == 1:
        breakpoint()
    rank.sync()
"""


@once
def run(project):
    project.write("test_it.py", TESTS)
    outlast_the_deadline = "import threading; threading.Event().wait(3)"
    typed = ["p secret", "n", "p secret", "c", "c", "c", outlast_the_deadline, "c", "q"]
    return project.pytest(typed="".join(f"{line}\n" for line in typed).encode())


def test_prompt_names_the_rank_and_can_print_and_step(run):
    run.assert_passed("test_one_rank")
    assert "(Pdb rank 1) 41\n" in run.stdout
    assert "(Pdb rank 1) 141\n" in run.stdout


def test_ranks_take_turns_at_the_prompt(run):
    run.assert_passed("test_every_rank")
    assert run.stdout.count("(Pdb rank 0)") == 1


def test_capture_resumes_afterwards(run):
    assert "[rank 0] hidden" in run["test_captured_again"].stdout
    assert "hidden" not in run.stdout


def test_quitting_fails_the_test_and_frees_the_peers(run):
    for name in ("test_quit", "test_end_of_input"):
        assert run.failure(name).headline.startswith("rank 1 failed")


def test_deadline_is_paused(run):
    run.assert_passed("test_long_pause")
