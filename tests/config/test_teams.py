import pytest
import yaml

from ebbtide.config import recall
from ebbtide.model.errors import BadInput
from ebbtide.model.team import TeamSettings
from tests.config.files import PATH, errors, loaded, pool_with
from tests.support.project import ROOT

TEAMS = "teams: {vision: {namespaces: [vision-dev], budget: {cores: 6}, weight: 2}, speech: {}}\n"
FILE = pool_with("team: vision") + "budget: {cores: 8}\n" + TEAMS


def test_a_pool_has_its_team_also_when_it_is_read_from_the_store():
    spec = loaded(FILE).pools["web"]
    assert spec.team == "vision"
    assert recall(spec.source, PATH).pools["web"] == spec


def test_a_namespace_is_in_the_team_that_lists_it_or_else_is_its_own():
    teams = loaded(FILE).controller.all_teams
    assert teams.of_namespace("vision-dev") == "vision"
    assert teams.of_namespace("search") == "search"
    with pytest.raises(BadInput, match="team vision does not list"):
        teams.of_namespace("vision")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (FILE.replace("team: vision", "team: vison"), "5:11: unknown team 'vison'; did you mean"),
        (pool_with("team: vision"), "'team' names a team, but the file has none"),
        (
            FILE.replace("speech: {}", "speech: {namespaces: [vision-dev]}"),
            "item 1 of 'namespaces' is also a namespace of team 'vision'",
        ),
        (FILE.replace("[vision-dev]", "[Vision]"), "must be a namespace"),
        (FILE.replace("weight: 2", "wieght: 2"), "did you mean 'weight'?"),
        (FILE.replace("{cores: 6}", "{core: 6}"), "is not in the file's 'budget'"),
        (
            FILE.replace("speech: {}", "speech: {budget: {cores: 3}}"),
            "'cores' is less than the 9 that the teams' budgets add up to (vision 6, speech 3)",
        ),
    ],
)
def test_mistakes(text, expected):
    [error] = errors(text)
    assert expected in error


def test_it_warns_of_a_minimum_that_other_teams_could_take():
    def warnings(*lines):
        return [
            w.message for w in loaded(pool_with(*lines) + "budget: {cores: 8}\n" + TEAMS).warnings
        ]

    assert warnings("team: vision", "min_replicas: 3") == warnings("min_replicas: 2") == []
    head = "pool 'web' may fall below its 'min_replicas', since"
    assert warnings("min_replicas: 3") == [f"{head} the teams' budgets leave only 2 cores"]
    assert warnings("team: speech", "min_replicas: 1") == [
        f"{head} team speech can always get only 0 cores"
    ]


@pytest.mark.parametrize("kind", ["jobs", "dask"])
def test_only_a_trusted_team_may_run_code_as_the_controllers_user(kind):
    def file(team="", pool=""):
        pools = f"pools: {{a: {{team: vision, kind: {kind}, max_replicas: 1, {pool}}}}}"
        return f"teams: {{vision: {{{team}}}}}\n{pools}"

    assert "'team' would let vision run code as the controller's user" in str(errors(file()))
    assert loaded(file(pool="backend: kubernetes, image: a")).pools
    spec = loaded(file(team="trusted: true")).pools["a"]
    assert recall(spec.source, PATH).pools["a"].identity == spec.identity


def test_three_teams_with_the_default_storage_leave_room_on_the_charts_default_volume():
    size = yaml.safe_load((ROOT / "charts/ebbtide/values.yaml").read_text())["persistence"]["size"]
    assert 4 * TeamSettings().storage <= TeamSettings(storage=size).storage
