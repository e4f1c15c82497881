import numpy as np
import pandas as pd
import pytest

from pycontrol.reproduce.run import reproduce
from pycontrol.reproduce.unannounced_ppo import rank_sum_p


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = reproduce("unannounced-ppo", tmp_path_factory.mktemp("loads"), seed=4).folder
    assert "Wilcoxon" in (folder / "report.html").read_text()
    return (
        pd.read_csv(folder / "outcomes.csv")
        .set_index(["variant", "model", "controller"])
        .sort_index()
    )


@pytest.mark.parametrize(
    ("model", "tir", "tbr70"), [("sorensen-t1d", 97.3, 0.02), ("sorensen-t2d", 99.3, 0)]
)
def test_ppo_matches_the_paper_and_is_steadier_than_both_pids(outcomes, model, tir, tbr70):
    ppo, continuous, discrete = (
        outcomes.loc["published", model, name]
        for name in (model.replace("sorensen", "ppo"), "pid-continuous", "pid-discrete")
    )
    assert len(ppo) == 200
    assert ppo["tir"].mean() >= tir
    assert ppo["tbr70"].mean() <= tbr70
    assert ppo["cv"].mean() < min(continuous["cv"].mean(), discrete["cv"].mean())
    assert ppo["tir"].mean() > discrete["tir"].mean()
    assert rank_sum_p(ppo["tir"].to_numpy(), discrete["tir"].to_numpy(), comparisons=6) < 0.05


def test_the_papers_agent_nears_what_its_rates_allow_in_type_1(outcomes):
    paper, capped = (
        outcomes.loc["published", "sorensen-t1d", name] for name in ("ppo-paper", "ppo-capped")
    )
    assert paper["tir"].mean() >= capped["tir"].mean() - 1
    assert paper["tbr70"].mean() <= 0.3


def test_every_controller_does_worse_under_the_skin(outcomes):
    tir = (
        outcomes["tir"]
        .rename(lambda name: name.removesuffix("-skin"), level=2)
        .groupby(level=[0, 1, 2])
        .mean()
    )
    assert (tir["under-the-skin"] < tir["published"][tir["under-the-skin"].index]).all()


def test_the_rank_sum_test_is_corrected_for_the_number_of_pairs():
    # Two of the 70 ways to split eight ranks are as lopsided.
    assert rank_sum_p(np.arange(4.0), np.arange(4.0, 8), comparisons=6) == pytest.approx(6 * 2 / 70)
    assert rank_sum_p(np.zeros(5), np.zeros(5), comparisons=6) == 1
