import io

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from cases import dataset
from matplotlib.colors import to_hex, to_rgb
from matplotlib.patches import StepPatch
from matplotlib.path import Path
from scipy import stats

import ppmix
from ppmix import GaussianMixture, PoissonMixture
from ppmix.plots import colour
from ppmix.plots.planes import ellipse
from ppmix.results.diagnostics import adopt

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def faithful():
    return ppmix.fit(GaussianMixture(2), dataset("faithful"), "gibbs", draws=300, seed=0)


def drawn(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return figure


def lines(ax, gid):
    return [line for line in ax.lines if line.get_gid() == gid]


def ellipses(ax):
    return next(each for each in ax.collections if each.get_gid() == "ellipse")


def bars(ax):
    """For each colour, the bins' edges and its own heights."""
    steps = [patch for patch in ax.patches if isinstance(patch, StepPatch)]
    return {to_hex(p.get_facecolor()): (p.get_data().edges, np.subtract(*p.get_data()[::2])) for p in steps}


def test_colours_differ_well_past_the_palette():
    assert len({colour(k) for k in range(32)}) == 32


def test_a_figure_belongs_to_pyplot_and_changes_no_setting(faithful):
    plt.figure()  # settles the backend, which is a setting too
    before = dict(matplotlib.rcParams)
    for kind in ("data", "trace", "forest"):
        assert faithful.plot(kind) is plt.gcf()
    assert len(plt.get_fignums()) == 4
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize("method", ["em", "vb", "gibbs"])
def test_the_curve_is_the_predictive_density(method):
    fit = ppmix.fit(GaussianMixture(2), dataset("faithful")["eruptions"], method, seed=0)
    ax = fit.plot().axes[0]
    grid, density = lines(ax, "predictive")[0].get_data()
    # The density's posterior sd is at most 0.07, and the curve averages 400 draws.
    np.testing.assert_allclose(density, np.exp(fit.score_samples(grid)), atol=4 * 0.07 / 20)
    assert any(each.get_gid() == "band" for each in ax.collections) == (method != "em")
    areas = [np.diff(edges) @ heights for edges, heights in (bars(ax)[colour(k)] for k in range(2))]
    np.testing.assert_allclose(areas, fit.predict_proba().mean(axis=0))


def test_weighted_counts_are_shown_as_their_frequencies():
    counts = dataset("insect_sprays")["count"].to_numpy()
    values, times = np.unique(counts, return_counts=True)
    fit = ppmix.fit(PoissonMixture(2), values, "em", sample_weight=times, seed=0)
    ax = fit.plot().axes[0]
    grid, chances = lines(ax, "predictive")[0].get_data()
    np.testing.assert_allclose(
        chances, stats.poisson.pmf(grid[:, None], fit.params["rates"]) @ fit.params["weights"]
    )
    heights = sum(heights for _, heights in bars(ax).values())
    np.testing.assert_allclose(heights, np.bincount(counts, minlength=len(grid)) / len(counts), atol=1e-12)


def test_with_exposure_the_curve_follows_the_bars():
    rng, n = np.random.default_rng(0), 20_000
    exposure = rng.choice([0.5, 3.0, 20.0], n)
    x = rng.poisson(exposure * rng.choice([2.0, 6.0], n))
    ax = ppmix.fit(PoissonMixture(2), x, "em", exposure=exposure, seed=0).plot().axes[0]
    width = np.diff(bars(ax)[colour(0)][0])
    seen = n * width * sum(heights for _, heights in bars(ax).values())
    expected = n * width * lines(ax, "predictive")[0].get_ydata()
    assert (np.abs(seen - expected) < 4 * np.sqrt(expected) + 2).all()
    assert ax.get_xlabel() == "count / exposure"


def test_an_ellipse_holds_its_share_in_any_units():
    units, correlation = np.array([1e-6, 1e9]), np.array([[1, -0.8], [-0.8, 1]])
    outline = ellipse(np.zeros(2), correlation * np.outer(units, units)) / units
    x = np.random.default_rng(0).multivariate_normal(np.zeros(2), correlation, 40_000)
    assert Path(outline).contains_points(x).mean() == pytest.approx(
        0.89, abs=4 * np.sqrt(0.89 * 0.11 / len(x))
    )


def test_points_mix_their_components_colours(faithful):
    ax = faithful.plot().axes[0]
    points = ax.collections[0]
    expected = faithful.predict_proba(np.asarray(points.get_offsets())) @ [
        to_rgb(colour(k)) for k in range(2)
    ]
    np.testing.assert_allclose(points.get_facecolors()[:, :3], expected, atol=1e-9)
    assert list(map(to_hex, ellipses(ax).get_colors())) == [colour(0), colour(1)]
    middles = [outline[1:].mean(axis=0) for outline in ellipses(ax).get_segments()]
    np.testing.assert_allclose(middles, faithful.params["means"], rtol=0.01)


@pytest.mark.parametrize("columns", [1, 2])
def test_tight_clusters_far_apart_fill_the_picture(columns):
    x = np.random.default_rng(0).normal(size=(400, columns)) + np.repeat([[0], [1e8]], 200, axis=0)
    ax = drawn(ppmix.fit(GaussianMixture(2), x, "em", seed=0).plot()).axes[0]
    across = (ax.transData - ax.transAxes).transform(np.column_stack([x[:, 0], np.zeros(400)]))[:, 0]
    assert np.ptp(across[:200]) > 0.3 and np.ptp(across[200:]) > 0.3
    assert 0 < across.min() < across[:200].max() < across[200:].min() < across.max() < 1


def test_of_many_columns_the_telling_ones_are_shown():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(300, 9)), columns=list("abcdefghi"))
    x[list("bdfhi")] += 6 * rng.integers(2, size=(300, 1))
    fit = ppmix.fit(GaussianMixture(2), x, "em", seed=0)
    figure = fit.plot()
    assert [ax.get_xlabel() for ax in figure.axes[-5:]] == list("bdfhi")
    assert "5 of 9 columns" in figure.get_supxlabel()
    (ax,) = fit.plot(columns=["c", "a"]).axes
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")


def test_empty_components_are_left_out():
    figure = ppmix.fit(GaussianMixture(6, alpha=0.01), dataset("faithful"), "vb", seed=0).plot()
    assert len(ellipses(figure.axes[0]).get_segments()) == 2
    assert "4 mostly empty" in figure.get_supxlabel()


@pytest.mark.parametrize("weighted", [False, True])
def test_many_rows_are_sampled(weighted):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50_000, 2)) + np.repeat([[0], [9]], 25_000, axis=0)
    weight = np.repeat([1, 3], 25_000) if weighted else None
    figure = ppmix.fit(GaussianMixture(2), x, "em", sample_weight=weight, seed=0).plot()
    points = figure.axes[0].collections[0].get_offsets()
    assert len(points) <= 5000 and "of the 50,000 rows" in figure.get_supxlabel()
    assert (points[:, 0] > 4.5).mean() == pytest.approx(0.75 if weighted else 0.5, abs=4 * 0.5 / 5000**0.5)


def test_rows_on_disk_or_in_dask_give_the_same_picture(tmp_path):
    import dask.array

    x = np.random.default_rng(0).normal(size=(8000, 2)) + np.repeat([[0], [9]], 4000, axis=0)
    np.save(tmp_path / "x.npy", x)
    points = [
        ppmix.fit(GaussianMixture(2), rows, "em", seed=0).plot().axes[0].collections[0].get_offsets()
        for rows in (
            x,
            np.load(tmp_path / "x.npy", mmap_mode="r"),
            dask.array.from_array(x, chunks=(3000, 2)),
        )
    ]
    np.testing.assert_array_equal(points[1], points[0])
    np.testing.assert_array_equal(points[2], points[0])


@pytest.mark.parametrize(
    ("model", "x", "method"),
    [
        (GaussianMixture(1), [[1.5, 2.0]], "vb"),
        (GaussianMixture(1), [0.0], "vb"),
        (GaussianMixture(2), np.arange(60.0).reshape(20, 3) ** 2 % 17, "kmeans"),
        (PoissonMixture(2), np.zeros(30), "vb"),
        (PoissonMixture(2), [1, 2, 3, 2, 1e9], "em"),
        (PoissonMixture(2), np.arange(60).reshape(20, 3) % 7, "vb"),
    ],
)
def test_every_row_of_odd_data_is_in_view(model, x, method):
    ax = drawn(ppmix.fit(model, x, method, seed=0).plot()).axes[0]
    first, (low, high) = np.reshape(x, (len(x), -1))[:, 0], ax.get_xlim()
    assert low < first.min() and first.max() < high


def test_column_names_stay_text():
    x = dataset("faithful").set_axis([r"$\nonsense{$ a/b", "_cost in $"], axis=1)
    fit = ppmix.fit(GaussianMixture(2), x, "gibbs", draws=50, seed=0)
    for kind in ("data", "trace"):
        svg = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            fit.plot(kind).savefig(svg, format="svg")
        assert all(f"{name}</text>" in svg.getvalue() for name in x)


def test_traces_and_forests_keep_the_colours(faithful):
    draws = faithful.draws["weights"]
    traces = faithful.plot("trace").axes[0].lines
    assert [line.get_color() for line in traces] == [colour(0), colour(1)]
    for k, line in enumerate(traces):
        np.testing.assert_array_equal(line.get_ydata(), draws[..., k].ravel())
        np.testing.assert_array_equal(np.floor(line.get_xdata() + 0.5), np.arange(4).repeat(300))
    spans = {
        (to_hex(line.get_color()), *np.round(line.get_xdata(), 2))
        for line in faithful.plot("forest").axes[0].lines
    }
    assert {(colour(k), *np.quantile(draws[..., k], [0.055, 0.945]).round(2)) for k in range(2)} <= spans


def test_a_stuck_chain_shows_in_its_ranks_and_divergences_in_its_trace(faithful):
    draws = {name: array.copy() for name, array in faithful.draws.items()}
    draws["means"][0] += 0.2
    diverging = np.arange(1200).reshape(4, 300) == 7
    given = {"posterior": draws, "sample_stats": {"diverging": diverging}}
    fit = adopt("mine", faithful.model, faithful.data, given, 0)
    eruptions = drawn(fit.plot("rank", columns="eruptions")).axes[2]
    assert max(np.abs(line.get_ydata()).max() for line in eruptions.lines) > 0.7
    marks = fit.plot("trace").axes[0].collections[0].get_offsets()
    assert marks[:, 0].tolist() == [pytest.approx(7 / 300 - 0.5)]
    assert "NOT converged" in fit.plot().get_suptitle()


def test_history_is_the_objective():
    fit = ppmix.fit(GaussianMixture(2), dataset("faithful"), "em", seed=0)
    np.testing.assert_array_equal(fit.plot("history").axes[0].lines[0].get_ydata(), fit.history)


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("em", {"kind": "pie"}, "kind must be one of"),
        ("em", {"columns": ["height"]}, "'height'"),
        ("em", {"columns": []}, "from 1 to"),
        ("em", {"kind": "forest"}, "point estimate"),
        ("vb", {"kind": "trace"}, "no chains"),
        ("gibbs", {"kind": "history"}, "no history"),
    ],
)
def test_a_picture_that_cannot_be_drawn_is_refused(method, arguments, message):
    fit = ppmix.fit(GaussianMixture(2), dataset("faithful"), method, seed=0)
    with pytest.raises(ValueError, match=message):
        fit.plot(**arguments)
    assert not plt.get_fignums()
