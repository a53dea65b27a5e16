import numpy as np
import pytest

from qhybrid.comparison import ComparisonSpec
from qhybrid.comparison.splits import create_folds
from qhybrid.spec import override


def write_table_and_spec(tmp_path, **changes):
    """Write 3 rows for each of 40 parts. `code` identifies the part; `gap` has missing values."""
    lines = ["part,code,gap,grade"]
    for row in range(120):
        part = row // 3
        grade = "lone" if part == 39 else "ab"[part % 2]
        lines.append(f"p{part},{part + 0.5},{'' if row % 3 == 0 else row**2 + 0.25},{grade}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    data = {"data.source": str(tmp_path / "t.csv"), "data.target": "grade", "data.group": "part"}
    return override(ComparisonSpec(), data | changes)


def get_part_codes(shared):
    return set(shared.array[:, 0])


@pytest.mark.parametrize("folds", [{}, {"compare.folds": 4}])
def test_groups_are_disjoint_across_every_split(tmp_path, folds):
    for fold in create_folds(write_table_and_spec(tmp_path, **folds), None)[0]:
        assert not get_part_codes(fold.final["inputs"]) & get_part_codes(fold.final["unseen"])
        assert not get_part_codes(fold.tuning["inputs"]) & get_part_codes(fold.tuning["unseen"])
        tuning = get_part_codes(fold.tuning["inputs"]) | get_part_codes(fold.tuning["unseen"])
        assert tuning == get_part_codes(fold.final["inputs"])
        assert len(set(fold.final["groups"].array)) == len(tuning)


def test_folds_test_each_row_once_except_single_group_classes(tmp_path):
    folds, _ = create_folds(write_table_and_spec(tmp_path, **{"compare.folds": 4}), None)
    codes = np.concatenate([fold.test.inputs[:, 0] for fold in folds])
    assert sorted(codes) == [row // 3 + 0.5 for row in range(117)]


def test_each_fold_imputes_from_its_training_rows(tmp_path):
    for fold in create_folds(write_table_and_spec(tmp_path, **{"compare.folds": 4}), None)[0]:
        observed_values = [
            (3 * int(code) + n) ** 2 + 0.25
            for code in get_part_codes(fold.final["inputs"])
            for n in (1, 2)
        ]
        assert np.sum(fold.test.inputs[:, 1] == np.median(observed_values)) == len(fold.test) / 3


def test_too_few_test_groups_error_suggests_folds(tmp_path):
    with pytest.raises(ValueError, match=r"5 test groups.*--folds"):
        create_folds(write_table_and_spec(tmp_path, **{"data.test_fraction": 0.05}), None)


def test_few_inferred_groups_are_cross_validated(tmp_path):
    part_ids = np.arange(60) // 5
    inputs = np.c_[part_ids, np.random.default_rng(0).normal(size=60)]
    np.savez(tmp_path / "t.npz", x=inputs, y=part_ids % 2, part_id=part_ids)
    spec = override(ComparisonSpec(), {"data.source": str(tmp_path / "t.npz")})
    folds, notes = create_folds(spec, None)
    assert "5 folds are used" in notes[-1]
    assert sorted(part for fold in folds for part in get_part_codes(fold.final["unseen"])) == list(
        range(12)
    )
