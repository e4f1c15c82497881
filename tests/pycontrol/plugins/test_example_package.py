import subprocess
import sys
from pathlib import Path

import pytest

from pycontrol.plugins.registry import installed_controllers, load_controller

PACKAGE = Path(__file__).parents[3] / "examples/plugin_package"


def test_the_installed_example_is_found_by_name(
    tmp_path, monkeypatch, request, make_profile, make_observation
):
    install = ["install", "--quiet", "--no-deps", "--target", tmp_path, PACKAGE]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    installed_controllers.cache_clear()
    request.addfinalizer(installed_controllers.cache_clear)

    controller = load_controller("proportional:target_mg_dl=100")
    _, rate_u_h = controller.step(controller.start(make_profile(), 5), make_observation(140))
    assert rate_u_h == pytest.approx([2.0])
