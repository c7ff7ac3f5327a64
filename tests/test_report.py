import base64
import os
import re
import runpy
import stat
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from cases import ROOT, dataset

import ppmix
from ppmix import GaussianMixture, PoissonMixture
from ppmix.files import replacing

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["<script>alert(1)</script>", "待ち $x_$ {{ 7 * 7 }}"]


class Read(HTMLParser):
    """A page as a browser would take it apart."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.addresses, self.parts = html, [], [], {}
        self.feed(html)
        self.text = " ".join(part for tag, parts in self.parts.items() if tag != "style" for part in parts)
        self.pictures = [base64.b64decode(each.partition(",")[2]).decode() for each in self.addresses]

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip():
            self.parts.setdefault(self.tags[-1], []).append(data)

    def rerun(self, **given):
        exec(self.parts["pre"][0], given)
        return given["result"]


def report(result, folder):
    result.to_html(folder / "report.html")
    return Read((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def x():
    return dataset("faithful").set_axis(NAMES, axis=1)


@pytest.fixture(scope="module")
def fit(x):
    return ppmix.fit(GaussianMixture(2), x, "gibbs", draws=500, seed=3)


@pytest.fixture(scope="module")
def page(fit, tmp_path_factory):
    return report(fit, tmp_path_factory.mktemp("report"))


def test_the_verdict_comes_first_and_the_recipe_last(fit, page):
    assert page.parts["p"][0] == fit.headline
    places = [page.tags.index(tag) for tag in ("p", "img", "table", "pre")]
    assert places == sorted(places)
    assert f"numpy {np.__version__}" in page.text


def test_the_table_holds_the_summary(fit, page):
    summary = fit.summary()
    shown = np.array(page.parts["td"][: 6 * len(summary)], float).reshape(-1, 6)
    expected = summary[["mean", "sd", "eti89_lb", "eti89_ub", "ess_bulk", "r_hat"]]
    np.testing.assert_allclose(shown, expected, rtol=5e-3)


def test_the_page_needs_no_network_and_names_no_path(page):
    assert len(page.addresses) == 2 and all(each.startswith("data:") for each in page.addresses)
    assert not re.search(r"https?:|url\(|@import", " ".join([page.text, *page.parts["style"]]))
    for path in (str(ROOT), sys.prefix):
        assert not any(path in text for text in (page.text, *page.pictures))


def test_column_names_stay_text(fit, page):
    for read in (page, Read(fit._repr_html_()), Read(fit.diagnostics._repr_html_())):
        assert "script" not in read.tags
        assert all(name in read.text for name in NAMES)
    assert set(NAMES) <= set(ElementTree.fromstring(page.pictures[0]).itertext())


def test_the_recipe_repeats_the_fit(fit, page, x):
    np.testing.assert_array_equal(page.rerun(x=x).draws["means"], fit.draws["means"])


def test_the_recipe_holds_weights_exposure_and_the_start(tmp_path):
    rng = np.random.default_rng(0)
    given = {
        "x": rng.poisson(5, 40),
        "sample_weight": rng.integers(1, 4, 40),
        "exposure": rng.uniform(1, 2, 40),
    }
    fit = ppmix.fit(PoissonMixture(2), method="em", init=[1.0, 9.0], max_iter=2, tol=0, **given)
    page = report(fit, tmp_path)
    np.testing.assert_allclose(page.rerun(**given).params["rates"], fit.params["rates"], rtol=1e-12)
    assert "NOT converged" in page.parts["p"][0] and "ppmix-verdict ppmix-bad" in page.html


def test_the_recipe_of_a_pruned_fit_starts_from_its_first_k(x, tmp_path):
    fit = ppmix.fit(GaussianMixture(6), x, "em", prune=True, seed=0)
    fit.save(tmp_path / "fit.nc")
    page = report(ppmix.load(tmp_path / "fit.nc"), tmp_path)
    assert fit.model.k == 2 and "GaussianMixture(k=6" in page.text
    np.testing.assert_array_equal(page.rerun(x=x).history, fit.history)


def test_a_fit_saved_without_its_rows_has_a_report(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", rows=False)
    page = report(ppmix.load(tmp_path / "fit.nc"), tmp_path)
    assert page.parts["p"][0] == fit.headline and len(page.pictures) == 1


def test_columns_that_were_left_out_are_named():
    fit = ppmix.fit(PoissonMixture(2), dataset("insect_sprays"), "em", seed=0)
    assert re.search("Left out .*spray", Read(fit._repr_html_()).text)


def test_a_report_leaves_no_figure_and_no_setting(fit, tmp_path):
    plt.close("all")
    with matplotlib.rc_context({"text.color": "#fefefe"}):
        before = dict(matplotlib.rcParams)
        assert "#fefefe" not in report(fit, tmp_path).pictures[0]
        assert dict(matplotlib.rcParams) == before
    assert not plt.get_fignums()


def test_a_notebook_gets_no_pictures_and_no_loose_styles(fit):
    read = Read(fit._repr_html_())
    assert fit.headline in read.text and "img" not in read.tags
    selectors = ",".join(re.findall(r"([^{}]+)\{", " ".join(read.parts["style"]))).split(",")
    assert all(selector.strip().startswith(".ppmix") for selector in selectors)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    path = tmp_path / "old.html"
    path.write_text("old")
    with pytest.raises(OSError, match="disk is full"), replacing(path) as draft:
        draft.write_text("half of the ne")
        raise OSError("the disk is full")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_a_write_follows_a_link_and_keeps_a_private_file_private(tmp_path):
    path, link = tmp_path / "private.html", tmp_path / "link.html"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as draft:
        draft.write_text("new")
    assert link.is_symlink() and path.read_text() == "new" and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_missing_folder_is_named(fit, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.*folder does not exist"):
        fit.to_html(tmp_path / "absent" / "report.html")


def test_a_comparison_names_the_wrong_sampler(fit, x, tmp_path):
    wrong = fit.draws | {"covariances": 1.3 * fit.draws["covariances"]}
    comparison = ppmix.compare(fit.model, x, ["em", "vb"], reference="gibbs", others={"<i>": wrong}, seed=0)
    page = report(comparison, tmp_path)
    assert "DISAGREES with gibbs: <i>." in page.parts["p"][0] and "ppmix-verdict ppmix-bad" in page.html
    assert "i" not in page.tags + Read(comparison._repr_html_()).tags
    np.testing.assert_array_equal(page.rerun(x=x).fits["vb"].objective, comparison.fits["vb"].objective)


def test_a_validation_gives_its_verdict_even_after_a_crash(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "validate_sampler.py"))
    page = report(ppmix.validate(example["model"], example["step"], seed=0), tmp_path)
    assert page.parts["p"][0].startswith("FAILED. rates") and len(page.pictures) == 1

    page = report(ppmix.validate(example["model"], lambda state, x, rng: 1 / 0, seed=0), tmp_path)
    assert "ZeroDivisionError" in page.parts["p"][0] and str(ROOT) not in page.text


def test_a_selection_is_repeated_by_its_recipe(tmp_path):
    counts = dataset("insect_sprays")["count"]
    selection = ppmix.select(PoissonMixture(1), counts, k=[1, 2, 3], evidence=False, method="vb", seed=0)
    page = report(selection, tmp_path)
    assert page.parts["p"][0] == selection.headline and len(page.pictures) == 2
    assert page.rerun(x=counts).table.equals(selection.table)
