import shutil

import pytest

from tests.cosim.systems.wiring import block


@pytest.fixture
def folder(tmp_path):
    """It holds integrator.fmu and gain.fmu."""
    (tmp_path / "system").mkdir()
    for name in ("Integrator", "Gain"):
        shutil.copy(block(name), tmp_path / "system" / f"{name.lower()}.fmu")
    return tmp_path / "system"
