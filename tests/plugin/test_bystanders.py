"""The plugin loads in every run of an environment, and stays out of other projects' way."""

import pytest

WATCHFUL_CONFTEST = """
import sys, pytest

STARTED = []
SPAWNS = ("subprocess.Popen", "os.fork", "os.posix_spawn", "socket.__new__")
sys.addaudithook(lambda event, _: STARTED.append(event) if event in SPAWNS else None)

def pytest_addoption(parser):
    parser.addoption("--backend")

@pytest.fixture
def untouched():
    import threading
    yield
    assert not {"torch", "numpy", "cloudpickle", "jinja2"} & set(sys.modules)
    assert STARTED == []
    assert threading.active_count() == 1
    assert not any(hasattr(each, "__wrapped__") for each in vars(pytest.MonkeyPatch).values()
                   if not isinstance(each, classmethod))
"""


def test_unrelated_project_gets_no_torch_no_process_and_its_own_names(project):
    project.write("conftest.py", WATCHFUL_CONFTEST)
    project.write(
        "test_it.py",
        """
        import pytest

        pytestmark = pytest.mark.usefixtures("untouched")

        def test_option(request):
            assert request.config.getoption("--backend") == "mine"

        @pytest.mark.parametrize("rank, world", [(3, "earth")])
        def test_parameters(rank, world):
            assert (rank, world) == (3, "earth")

        class TestOwnFixtures:
            @pytest.fixture
            def rank(self): return "captain"

            @pytest.fixture
            def world(self): return "mars"

            @pytest.mark.world("a marker of their own", colour="red")
            def test_fixtures(self, rank, world):
                assert (rank, world) == ("captain", "mars")
        """,
    )
    run = project.pytest("--backend=mine")
    assert run.outcomes == {
        "test_option": "passed",
        "test_parameters[3-earth]": "passed",
        "TestOwnFixtures::test_fixtures": "passed",
    }
    assert run.stdout.count("c10d") == 1, "only in the list of plugins"


@pytest.mark.parametrize("order", [("-p", "theirs"), ("-p", "c10d_cts", "-p", "theirs")])
def test_fixture_of_a_projects_plugin_wins(project, order):
    project.write("theirs.py", "import pytest\n@pytest.fixture\ndef rank(): return 'captain'")
    project.write("test_it.py", "def test_it(rank): assert rank == 'captain'")
    assert project.pytest(*order).outcomes == {"test_it": "passed"}


def test_own_fixtures_mix_with_ours(project):
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.mark.parametrize("rank", [1])
        def test_own_rank(world, rank):
            assert world.run(lambda each: each.index)[rank] == 1

        class TestOverride:
            @pytest.fixture
            def world(self, world):
                world.run(lambda rank: setattr(rank, "prepared", True))
                return world

            def test_it(self, world):
                assert world.run(lambda rank: rank.prepared) == [True, True]
        """,
    )
    run = project.pytest()
    run.assert_passed("test_own_rank[1]")
    run.assert_passed("TestOverride::test_it")
