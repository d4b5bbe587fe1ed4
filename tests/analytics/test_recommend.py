import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import fedsim
from fedsim.analytics.coviews import CoviewCode
from fedsim.analytics.knn import Recommender
from fedsim.data.ratings import read_views
from fedsim.data.sources import load
from tests.analytics.tally_support import two_tastes

histories = st.lists(st.sets(st.integers(0, 11)), min_size=1, max_size=12)


def ratings(users=120):
    """Three tastes of ten films each."""
    rng = np.random.default_rng(0)
    rows = [
        (f"u{user}", f"film {10 * (user % 3) + film}", 5)
        for user in range(users)
        for film in rng.choice(10, 6, replace=False)
    ]
    return pd.DataFrame(rows, columns=["userId", "movieId", "rating"])


def matrix(sets):
    return np.array([[item in watched for item in range(12)] for watched in sets], float)


@given(histories, st.integers(1, 30))
def test_users_vectors_add_up_to_the_sketch_of_their_co_views(sets, width):
    code, watched = CoviewCode(12, width, seed=3), matrix(sets)
    total = sum(code.encode(np.array(sorted(each), int)) for each in sets)
    np.testing.assert_array_equal(total, code.encode_counts(watched.T @ watched))
    assert (code.decode_by_minimum(total) >= watched.T @ watched).all()


@given(histories)
def test_a_roomy_sketch_decodes_exactly(sets):
    code, coviews = CoviewCode(12, 5_000, seed=0), matrix(sets).T @ matrix(sets)
    np.testing.assert_allclose(code.decode(code.encode_counts(coviews)), coviews, atol=1e-3)


@given(histories)
def test_uncompressed_pairs_decode_exactly(sets):
    code, coviews = CoviewCode.uncompressed(12), matrix(sets).T @ matrix(sets)
    total = sum(code.encode(np.array(sorted(each), int)) for each in sets)
    np.testing.assert_array_equal(total[12:], coviews[np.triu_indices(12, 1)])
    np.testing.assert_array_equal(code.decode_proven(total), coviews)


@given(histories, st.integers(1, 60), st.integers(0, 99))
def test_a_proven_pair_was_watched_however_crowded_the_sketch(sets, width, seed):
    code, coviews = CoviewCode(12, width, seed), matrix(sets).T @ matrix(sets)
    assert not code.decode_proven(code.encode_counts(coviews))[coviews == 0].any()


@pytest.mark.parametrize("films", [6, 10, 50])
@pytest.mark.parametrize("settings", [{}, {"compression": 4}], ids=["default", "sketch"])
def test_two_tastes_show_no_pair_that_nobody_watched(films, settings):
    picks = two_tastes(films, people=20)
    rows = [(user, film) for user, own in enumerate(picks) for film in own]
    frame = pd.DataFrame(rows, columns=["user", "item"])
    result = fedsim.recommend(frame, top=2, cohort=4, **settings)
    shown = [{int(film), int(other)} for film, near in result.similar.items() for other in near]
    assert all(any(pair <= set(own) for own in picks) for pair in shown)
    if not settings:
        assert (result.agreement, result.hit_rate) == (1, result.exact_hit_rate)
        assert shown


@given(histories, st.integers(0, 12))
def test_recommendations_equal_a_slow_reference(sets, k):
    watched = matrix(sets)
    c = watched.T @ watched

    def similarity(a, b):
        return c[a, b] and c[a, b] / np.sqrt(c[a, a] * c[b, b])

    def near(a):
        return sorted((b for b in range(12) if b != a), key=lambda b: -similarity(a, b))[:k]

    lists = Recommender.fit(c, k).top(sparse.csr_array(watched), 3)
    for seen, found in zip(sets, lists, strict=True):
        scores = {
            b: sum(similarity(a, b) for a in seen if b in near(a)) for b in set(range(12)) - seen
        }
        best = sorted(scores.values(), reverse=True)[:3]
        assert [scores[b] for b in found if b >= 0] == pytest.approx(best)


def test_the_private_model_is_near_the_exact_one_and_far_from_the_baseline(cli, tmp_path):
    ratings().to_csv(tmp_path / "r.csv", index=False)
    flags = ["--top", 5, "--cohort", 10, "--compression", 2, "--json", "--out", tmp_path / "out"]
    status, out, _ = cli("recommend", tmp_path / "r.csv", *flags)
    result = fedsim.load(tmp_path / "out")
    assert (status, json.loads(out)) == (0, result.to_dict())
    assert result.exact_hit_rate == 1
    assert result.hit_rate > 0.85 > 0.35 > result.popular_hit_rate
    assert (result.cohorts, result.cells < result.matrix_cells) == (12, True)
    assert result.bytes_per_user > 4 * result.cells
    # The curve is worked out without masks, and must agree with the masked run.
    [same] = [point for point in result.by_size if point.cells == result.cells]
    assert (same.hit_rate, same.agreement) == (result.hit_rate, result.agreement)


@pytest.mark.slow
def test_on_random_views_nothing_of_the_held_out_item_is_learnt():
    def hit_rate(seed):
        items = np.random.default_rng(seed).integers(100, size=200)
        frame = pd.DataFrame({"user": np.arange(200) // 2, "item": items})
        result = fedsim.recommend(frame, cohort=2, seed=seed)
        return result.exact_hit_rate / (10 / (result.items - 1))

    # Holding a view out makes its item look rarer, so chance is the most that is possible.
    assert np.mean([hit_rate(seed) for seed in range(12)]) < 1.1


@pytest.mark.parametrize(
    "text",
    [
        "1::a b::5::9\n1::c::3::9\n2::c::1::9\n2::a b::2::9\n2::c::4::9\n",
        "\ufeff\r\n1::a b\r\n1::c\r\n\r\n2::c\r\n2::a b",
        "UserID::MovieID::Rating\n1::a b::5\n1::c::3\n2::c::1\n2::a b::2\n",
        "customer::product\n1::a b\n1::c\n2::c\n2::a b\n",
        "userId,movieId,role\n1,a b,user\n1,c,user\n2,c,user\n2,a b,user\n",
        "Ratings\n\nMovie_ID;USER ID\na b;1\nc;1\nC;2\nA B;2\n",
    ],
    ids=[
        "movielens",
        "windows",
        "with a header",
        "another header",
        "a cell named user",
        "spreadsheet",
    ],
)
def test_ratings_are_read_however_they_were_saved(tmp_path, text):
    (tmp_path / "r.dat.gz").write_bytes(gzip.compress(text.encode()))
    views = read_views(load(tmp_path / "r.dat.gz", ""), None, None, 9)
    assert (views.items, views.watched.toarray().tolist()) == (["a b", "c"], [[1, 1], [1, 1]])


def test_double_colons_inside_a_table_are_only_text(tmp_path):
    (tmp_path / "t.csv").write_text("name,n\n" + "std::vector,1\n" * 30)
    assert load(tmp_path / "t.csv", "name").texts("name")[0] == "std::vector"


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (ratings().rename(columns={"movieId": "x"}), {}, "clearly the item. Name it with --item"),
        (ratings(), {"item": "userId"}, 'both "userId"'),
        (ratings(5), {}, "There are 5 users"),
        (ratings(), {"top": 30}, "lower --top"),
        (ratings().replace("u3", None), {}, "row 19 .* is missing"),
        (ratings(), {"items": 10**6}, "--items cannot be"),
    ],
    ids=range(6),
)
def test_bad_ratings_are_refused(frame, settings, message):
    with pytest.raises(fedsim.InputError, match=message):
        fedsim.recommend(frame, **settings)
