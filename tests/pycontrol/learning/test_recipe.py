import pytest

from cosim.errors import InputError
from pycontrol.learning.policy import SHIPPED_FOLDER, load_policy, shipped_policies
from pycontrol.learning.recipe import built_in_recipes, load_recipe, parse_recipe

SAMPLE = "tests/data/formats/recipe-v1.toml"


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_recipe_survives_being_stored_in_a_policy(name):
    stored = load_recipe(name).as_data()
    assert parse_recipe(stored, name).as_data() == stored


@pytest.mark.parametrize("name", [name for name in shipped_policies() if name.startswith("ppo")])
def test_a_shipped_policy_is_small_and_was_made_by_its_recipe(name):
    made, listed = load_policy(name).recipe.as_data(), load_recipe(name).as_data()
    for key in listed.keys() - {"description", "evaluation"}:
        assert made[key] == listed[key], key
    assert (SHIPPED_FOLDER / f"{name}.safetensors").stat().st_size < 2e6


def test_the_first_format_still_opens_and_changes_only_what_it_names(pytestconfig):
    recipe, base = load_recipe(pytestconfig.rootpath / SAMPLE), load_recipe("ppo-general")
    assert (recipe.steps, recipe.reward.low, recipe.worlds[0].cohort) == (2048, 5, "adult#001")
    assert recipe.reward.low_mg_dl == base.reward.low_mg_dl
    assert recipe.evaluation.worlds is None  # Those of the base are other patients.


def test_both_formats_of_one_recipe_mean_the_same(pytestconfig):
    first, second = (pytestconfig.rootpath / SAMPLE.replace("v1", v) for v in ("v1", "v2"))
    assert load_recipe(first).as_data() == load_recipe(second).as_data()
    assert load_recipe(first).learning.num_envs == 16


def test_files_are_found_beside_the_recipe(tmp_path):
    (tmp_path / "mine.csv").touch()
    (tmp_path / "r.toml").write_text(
        'base = "ppo-general"\n[[worlds]]\ncohort = "sample:9:mine.csv"'
    )
    assert load_recipe(tmp_path / "r.toml").worlds[0].cohort == f"sample:9:{tmp_path / 'mine.csv'}"


def test_a_devices_fmu_is_found_beside_the_recipe(tmp_path):
    (tmp_path / "cgm.fmu").touch()
    (tmp_path / "r.toml").write_text('base = "ppo-general"\n[[worlds]]\nsensor = "cgm.fmu"')
    assert load_recipe(tmp_path / "r.toml").worlds[0].sensor.fmu == tmp_path / "cgm.fmu"


def test_a_cohort_leaves_one_world_for_training_and_evaluation():
    recipe = load_recipe("ppo-general", world_changes={"cohort": "children"})
    assert [world.cohort for world in recipe.worlds] == ["children"]
    assert recipe.evaluation.worlds is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version = 3\nnovelty = 1", "version 3.*Upgrade"),
        ("steps = 5", "'algorithm' is missing"),
        ('algorithm = "poo"', "Did you mean 'ppo'"),
        ('base = "ppo-generl"', "Did you mean 'ppo-general'"),
        ('base = "ppo-t1d"\n[learning]\nnum_env = 8', "Did you mean 'num_envs'"),
        ('base = "ppo-t1d"\n[learning]\nslots = 8\nnum_envs = 8', "old name"),
        ('base = "ppo-t1d"\n[learning]\nnum_envs = 100', "multiple of twins"),
        ('base = "ppo-t1d"\n[[worlds]]\ntherapy = "pens"', "pump"),
    ],
)
def test_a_faulty_recipe_is_named_with_its_remedy(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"mine\.toml.*{message}"):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize("rate", [0.001, "1e-3", [0.001, 0.001]])
def test_one_learning_rate_holds_throughout(tiny_recipe, rate):
    assert tiny_recipe(learning={"learning_rate": rate}).learning.learning_rate == (0.001, 0.001)


def test_numbers_by_world_go_with_the_worlds_that_they_belong_to():
    own = load_recipe({"base": "ppo-everyday", "worlds": [{}, {}]})
    assert own.by_world("caution") == own.by_world("shares") == (1, 1)
    first = load_recipe("sac-everyday", world_changes={"cohort": "adults"})
    assert first.by_world("caution") == load_recipe("sac-everyday").caution[:1]
    with pytest.raises(InputError, match="'caution' has 2 numbers"):
        load_recipe({"base": "ppo-everyday", "worlds": [{}], "caution": [1, 9]}).by_world("caution")


@pytest.mark.parametrize("base", ["ppo-paper-t1d", "sac-ilc-paper"])
def test_caution_is_refused_where_the_reward_would_ignore_it(base):
    with pytest.raises(InputError, match="'caution' weighs only"):
        load_recipe({"base": base, "caution": [9]})
