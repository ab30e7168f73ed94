"""Plain pytest works inside a rank."""

from xml.etree import ElementTree

import pytest
from support.project import once


@once
def run(project):
    return project.add("plain_pytest").pytest("--junitxml=junit.xml", "-Werror::FutureWarning")


@pytest.mark.parametrize("size", [1, 2, 3])
def test_body_runs_on_every_rank_with_its_group_ready(run, size):
    run.assert_passed(f"test_sum[gloo-w{size}]")


def test_asserts_are_rewritten_and_explained(run):
    failure = run.failure("test_rewritten_assert")
    assert failure.headline == "rank 1 failed: assert {'a': 1, 'b': 3} == {'a': 1, 'b': 2}"
    assert "{'b': 3} != {'b': 2}" in failure.text


def test_traceback_shows_the_test_and_none_of_the_harness(run):
    text = run.failure("test_rewritten_assert").text
    assert '>       assert found == {"a": 1, "b": 2}' in text
    assert "fixtures/" not in text


def test_summary_line_names_the_rank(run):
    assert "::test_rewritten_assert[gloo-w2] - rank 1 failed: assert" in run.stdout


def test_each_parameter_reaches_the_ranks(run):
    run.assert_passed("test_parametrized[float]")
    assert "torch.int32" in run.failure("test_parametrized[int]").text


@pytest.mark.parametrize("name", ["test_method", "test_markers_add_up", "test_static"])
def test_classes(run, name):
    run.assert_passed(f"TestClass::{name}[gloo-w3]")


def test_raises(run):
    run.assert_passed("test_raises")
    assert "DID NOT RAISE" in run.failure("test_does_not_raise").headline


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("test_skip", "not today"),
        ("test_skip_on_one", "rank 1: not here"),
        ("test_skip_marker", "marked"),
        ("test_importorskip", "could not import 'no_such_module'"),
    ],
)
def test_skips_keep_their_reason(run, name, reason):
    assert run[name].outcome == "skipped"
    assert run[name].text.startswith(reason)


@pytest.mark.parametrize(
    "name",
    ["test_imperative_xfail", "test_xfail_with_its_exception", "test_xfail_with_pytest_fail"],
)
def test_xfails_keep_their_reason(run, name):
    assert (run[name].outcome, run[name].text.removeprefix("reason: ")) == ("xfailed", "known")


def test_xfail_does_not_excuse_another_exception(run):
    assert run.failure("test_xfail_with_another_exception").headline.endswith("OSError")


def test_strict_xfail_fails_when_all_ranks_pass(run):
    assert "XPASS(strict)" in run.failure("test_strict_xfail_that_passes").text


def test_warning_of_all_ranks_is_shown_once(run):
    run.assert_passed("test_warning")
    assert run.stdout.count("HomeMadeWarning: said by every rank") == 1


def test_warning_filters_apply_in_ranks(run):
    assert "FutureWarning: too old" in run.failure("test_warning_made_an_error_by_option").headline
    assert "Warning: marked" in run.failure("test_warning_made_an_error_by_marker").headline
    run.assert_passed("test_ignored_warning")
    assert "never shown" not in run.stdout


def test_warns_and_recwarn(run):
    run.assert_passed("test_warns")


def test_returned_value_is_a_warning_as_in_pytest(run):
    assert "test_return_in_place_of_assert[gloo-w2] returned a value" in run.stdout


def test_coroutine_is_awaited(run):
    assert run.failure("test_coroutine").headline == "rank 1 failed: assert 1 == 0"


def test_exception_in_a_thread_is_a_warning_as_in_pytest(run):
    run.assert_passed("test_thread_that_raises")
    assert "PytestUnhandledThreadExceptionWarning" in run.stdout
    assert "KeyError: 'lost in a thread'" in run.stdout


def test_exception_in_a_destructor_can_be_made_an_error(run):
    assert "KeyError: 'lost in a destructor'" in run.failure("test_destructor_that_raises").text


@pytest.mark.parametrize("name", ["test_fixture_values", "test_factory_of_folders"])
def test_fixture_values_are_copied(run, name):
    run.assert_passed(name)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("test_fixture_that_cannot_be_copied", "fixture 'lock' cannot be copied to the ranks"),
        ("test_fixture_tied_to_pytest", "fixture 'capsys' cannot be copied to the ranks"),
        ("test_record_property", "fixture 'record_property' cannot be copied to the ranks"),
        ("test_fixture_that_cannot_be_loaded", "fixture 'unloadable' cannot be loaded"),
    ],
)
def test_fixture_that_cannot_travel_is_named(run, name, start):
    assert run.failure(name).headline.startswith(start)


def test_fixture_that_reads_the_rank_is_told_why_it_cannot(run):
    assert (
        "rank.index exists only in the test's body" in run["test_fixture_that_reads_the_rank"].text
    )


def test_getfixturevalue_is_refused(run):
    assert "name `rank` or `world` as an argument" in run.failure("test_late_request").text


def test_output_is_captured_and_labelled(run):
    test = run["test_output"]
    for index in (0, 1):
        own = [line for line in test.stdout.splitlines() if line.startswith(f"[rank {index}] ")]
        assert [line[9:] for line in own] == [f"python {index}", f"child {index}", "no newline"]
        assert f"[rank {index}] descriptor {index}\n" in test.stderr
    assert "python 0" not in run.stdout


def test_output_stays_with_its_own_test(run):
    assert "[rank 1] buffered in C\n" in run["test_output_of_c"].stdout
    assert (run["test_quiet"].stdout, run["test_quiet"].stderr) == ("", "")


def test_reading_stdin_fails_at_once(run):
    assert "EOFError" in run.failure("test_input").headline


def test_junitxml_has_one_case_for_all_ranks(run):
    cases = ElementTree.parse(run.folder / "junit.xml").findall(".//testcase")
    assert [case.get("name") for case in cases] == [name.split("::")[-1] for name in run.tests]
    failure = cases[3].find("failure")
    assert failure.get("message").startswith("rank 1 failed: assert")
    assert "{'b': 3} != {'b': 2}" in failure.text


def test_stopping_selecting_and_rerunning_failures(project):
    project.write(
        "test_it.py",
        """
        def test_left_out(rank): pass
        def test_good(rank): pass
        def test_bad(rank):
            print("uncaptured")
            local = rank.index * 111
            assert rank.index == 0
        def test_later(rank): pass
        """,
    )
    first = project.pytest("-x", "-k", "not left_out")
    assert first.outcomes == {"test_good[gloo-w2]": "passed", "test_bad[gloo-w2]": "failed"}
    assert first.code == pytest.ExitCode.TESTS_FAILED
    second = project.pytest("--lf", "-s", "--showlocals")
    assert second.outcomes == {"test_bad[gloo-w2]": "failed"}
    assert "[rank 1] uncaptured" in second.stdout
    assert "= 111" in second["test_bad"].text
