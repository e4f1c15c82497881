import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from cosim.errors import InputError
from cosim.master.setup import Setup
from pycontrol.learning.policy import Policy
from pycontrol.plugins.registry import load_controller
from pycontrol.trials.evaluate import evaluate


@pytest.fixture(scope="module")
def sample(pytestconfig):
    return pytestconfig.rootpath / "tests/data/formats/policy-v1.safetensors"


def described(policy, **changes):
    return replace(policy, description=policy.description.model_copy(update=changes))


def test_the_first_format_still_doses_and_needs_no_torch(sample):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from cosim.master.setup import Setup\n"
        "from pycontrol.trials.evaluate import evaluate\n"
        "world = Setup(cohort='adult#001').resolve()\n"
        "assert evaluate(world, sys.argv[1]).outcomes['insulin_u_day'][0] > 1"
    )
    subprocess.run([sys.executable, "-c", script, sample], check=True)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_changed_or_cut_file_is_refused(sample, tmp_path_factory, where, is_cut):
    content = bytearray(sample.read_bytes())
    place = int(where * len(content))
    content[place] ^= 0x10
    path = tmp_path_factory.getbasetemp() / "damaged.safetensors"
    path.write_bytes(content[:place] if is_cut else content)
    with pytest.raises(InputError, match=r"damaged\.safetensors is damaged"):
        Policy.read(path)


def test_weights_from_elsewhere_and_a_newer_version_are_refused(sample, tmp_path):
    save_file({"weight": np.zeros(3)}, path := tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="not a glucofmu policy"):
        Policy.read(path)
    described(Policy.read(sample), version=3).write(path)
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        Policy.read(path)


@pytest.mark.parametrize(("key", "value"), [("step_min", 15), ("therapy", "pens")])
def test_a_study_with_another_step_or_therapy_is_refused(sample, key, value):
    with pytest.raises(InputError, match=f"needs {key}"):
        evaluate(Setup(cohort="adult#001", **{key: value}).resolve(), sample)


def test_starting_on_another_step_is_refused(sample, make_profile):
    with pytest.raises(InputError, match="decides every 5 minutes, but the step is 3"):
        Policy.read(sample).controller().start(make_profile(), 3)


def test_another_layout_is_refused(sample):
    policy = Policy.read(sample)
    with pytest.raises(InputError, match=r"another layout.*observation 1"):
        described(policy, observations=policy.description.observations[::-1]).controller()
    with pytest.raises(InputError, match=r"another layout.*dense\.0\.bias"):
        replace(policy, weights=policy.weights | {"dense.0.bias": np.zeros(3)}).controller()


def test_a_policy_loads_under_any_file_name(sample, tmp_path):
    (tmp_path / "mine").write_bytes(sample.read_bytes())
    assert load_controller("mine", folder=tmp_path).needs.step_min == 5
