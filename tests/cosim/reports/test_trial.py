import re

import lxml.html
import pandas as pd
import pytest

from cosim.reports.metrics import MMOL_L
from cosim.reports.trace_summary import TraceSummary, merge
from cosim.reports.trial import ModelFacts, RunFacts, write_report


@pytest.fixture
def report(tmp_path):
    def report(*chunks, summary=None, **facts):
        outcomes = pd.concat([outcomes for _, outcomes, _ in chunks])
        models = [
            ModelFacts(name=name, engine="lockstep", engine_gap_mg_dl=0.0123)
            for name in outcomes["model"].unique()
        ]
        summary = summary or merge(summary for *_, summary in chunks)
        write_report(tmp_path / "report.html", outcomes, summary, RunFacts(models=models, **facts))
        return lxml.html.parse(tmp_path / "report.html").getroot()

    return report


def section(page, title):
    return page.xpath(f"//section[h2='{title}']")[0]


def test_the_report_states_what_was_measured(chunk, report):
    first, second = chunk(range(24)), chunk(range(24), controller="mpc", shift=20)
    page = report(first, second, settings={"Sensor": "dexcom-g6"})

    summary = section(page, "Summary").xpath(".//tbody/tr")
    assert f"{second[1]['tir'].mean():.1f} ±" in summary[1][1].text_content()
    assert "+20 (20 to 20)" in section(page, "Paired differences").text_content()
    assert len(section(page, "The worst patients").xpath(".//figure//figure")) == 6
    for words in ("research only", "12 patients · 2 repeats · 2 days", "0.012 mg/dL", "Kanderian"):
        assert words in page.text_content()
    assert "Vettoretti" in section(page, "Papers to cite").text_content()
    assert not page.xpath("//*[@src or @href]")


def test_every_part_that_ran_is_cited_once_and_no_other(chunk, report):
    arms = [chunk(range(2), controller=name) for name in ("mpc:glucagon=true", "mine", "sac-ilc")]
    settings = {"Cohort": "mdi-adults, hovorka.csv", "Scenario": "g2p2c", "Sensor": "dexcom-g5"}
    page = report(*arms, settings=settings, parts=["pid"])
    cited = section(page, "Papers to cite").text_content()
    once = ("Kanderian", "Jaloli", "Hettiarachchi", "Vettoretti", "Grosman", "Steil")
    assert [cited.count(author) for author in once] == [1] * len(once)
    assert "Hovorka" not in cited


def test_a_single_run_is_promised_no_spread(chunk, report):
    text = report(*(chunk([0], controller=name) for name in "ab")).text_content()
    assert not re.search(r"standard deviation across|95% t|median of all|worst patients", text)


def test_failures_are_announced_and_draw_no_broken_shapes(chunk, report):
    page = report(chunk(range(6), fails=[1, 2]))
    assert "2 of 6 runs failed" in page.text_content()
    assert not re.search(r"\b(nan|inf)\b|nan ", lxml.html.tostring(page, encoding=str))


def test_several_models_are_compared_for_each_controller(chunk, report):
    arms = [chunk(range(6), model=m, controller=c) for m in ("mvp", "hovorka") for c in "ab"]
    page = report(*arms)
    charts = section(page, "Each controller across models").xpath(".//svg")
    assert ["hovorka" in chart.text_content() for chart in charts] == [True] * 6
    assert len(page.xpath("//section[h2='Paired differences']")) == 2


def test_names_stay_text(chunk, report):
    name = '"><script>alert(1)</script>'
    arms = [
        chunk([0, 2], name=name + "{}", controller=c, model=m)
        for c in (name, "b")
        for m in (name, "m")
    ]
    page = report(*arms, title=name, settings={name: name})
    assert not page.xpath("//script")
    assert page.findtext(".//h1") == name


@pytest.mark.parametrize("n_samples", [1, 12])
def test_the_smallest_trial_has_a_report(chunk, report, n_samples):
    page = report(*(chunk([0], n_samples=n_samples, controller=name) for name in "ab"))
    assert "1 patient ·" in page.text_content()


def test_outcomes_alone_give_the_tables(chunk, report):
    titles = report(chunk(range(4)), summary=TraceSummary()).xpath("//h2/text()")
    assert "Summary" in titles
    assert "Glucose over time" not in titles


def test_the_page_does_not_grow_with_the_runs(chunk, report):
    sizes = [len(lxml.html.tostring(report(chunk(range(n), n_samples=72)))) for n in (2000, 20_000)]
    assert sizes[1] < 1.05 * sizes[0] < 100_000


def test_a_report_in_mmol_l_shows_no_glucose_in_mg_dl(chunk, report):
    first, second = chunk(range(6), fails=[0]), chunk(range(6), controller="mpc", shift=18)
    page = report(first, second, unit=MMOL_L)
    assert not re.search(
        r"mg/dL|\b(180|250|54)\b(?![.%])",
        " ".join(page.xpath("//main//th//text() | //main//p//text()")),
    )
    assert "mg/dL" not in page.text_content()
    mean = section(page, "Summary").xpath(".//tbody/tr")[1][6].text_content()
    assert mean.startswith(f"{second[1]['mean_mg_dl'].mean() / 18.016:.1f} ±")


def test_an_idealised_protocol_is_told_first_and_not_as_an_error(chunk, report):
    page = report(chunk(range(2)), is_idealised=True)
    assert page.find(".//main")[0].text_content().startswith("An idealised protocol")
    assert not page.find_class("notice")


@pytest.mark.parametrize(("cut_day", "is_an_error"), [(0.1, False), (2, True)])
def test_cut_doses_are_always_told_but_alarm_only_when_common(chunk, report, cut_day, is_an_error):
    traces, outcomes, summary = chunk(range(4))
    page = report((traces, outcomes.assign(limited_doses_day=[cut_day, 0, 0, 0]), summary))
    assert f"{cut_day / 4:g} under pid, in 1 of 4 runs" in page.text_content()
    assert bool(page.find_class("notice")) == is_an_error


def test_on_a_phone_each_figure_of_a_wide_table_has_its_column_s_name(chunk, report):
    names = ['"><b>', "b", "c", "d"]
    summary = section(report(*(chunk(range(2), controller=name) for name in names)), "Summary")
    headline, by_arm = summary.find_class("cards")
    assert headline.find(".//tbody/tr")[2].get("data-name") == "Below 70\n< 4%"
    assert [cell.get("data-name") for cell in by_arm.find(".//tbody/tr")[1:]] == names
