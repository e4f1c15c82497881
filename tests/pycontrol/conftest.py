import sys

import numpy as np
import pytest

from pycontrol.protocol import Observation, Profile


@pytest.fixture
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


@pytest.fixture(scope="session")
def make_profile():
    def make(n=1, size=1.0):
        size = np.ones(n) * size
        return Profile(
            weight_kg=70 * size,
            basal_u_h=size,
            carb_ratio_g_u=10 / size,
            correction_mg_dl_u=40 / size,
            daily_dose_u=48 * size,
        )

    return make


@pytest.fixture(scope="session")
def make_observation():
    def make(cgm, minute=0, carbs=0.0, basal_u=0.0, bolus_u=0.0):
        cgm = np.atleast_1d(np.array(cgm, dtype=float))
        zero = np.zeros(len(cgm))
        minutes = np.full(len(cgm), minute)
        amounts = (carbs + zero, basal_u + zero, bolus_u + zero, zero, zero)
        return Observation(cgm, *amounts, minutes, minutes % 1440, cgm[None].copy())

    return make
