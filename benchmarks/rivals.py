"""Logistic regression and LightGBM, on the inputs and the users that the model gets."""

import itertools

import lightgbm
import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from swanpath.columnar.table import JourneyTable

_TREES = {
    "objective": "binary",
    "learning_rate": 0.05,
    "num_leaves": 15,
    "feature_fraction": 0.5,
    "num_threads": 1,
    "verbose": -1,
}


def logistic(table: JourneyTable, held: np.ndarray) -> np.ndarray:
    """The design and the penalty are chosen by cross-validation among the training users."""
    labels, users = table.converted[~held], table.user_hashes[~held]
    counts = _by_journey(table, _one_hot(table))
    shares = sparse.diags_array(1 / table.lengths) @ counts
    designs = [_with_ages(table, part) for part in (counts, shares)]

    def cross_validated(choice: tuple[sparse.csr_array, LogisticRegression]) -> float:
        design, model = choice
        return cross_val_score(
            model, design[~held], labels, groups=users, cv=GroupKFold(3), scoring="neg_log_loss"
        ).mean()

    models = [LogisticRegression(C=c, max_iter=1000) for c in (0.1, 0.3, 1, 3)]
    design, model = max(itertools.product(designs, models), key=cross_validated)
    return model.fit(design[~held], labels).predict_proba(design[held])[:, 1]


def trees_on_counts(table: JourneyTable, held: np.ndarray) -> np.ndarray:
    """How often each category occurs in the journey, beside its length and its touches' ages."""
    return _trees(table, held, _with_ages(table, _by_journey(table, _one_hot(table))))


def trees_on_everything(table: JourneyTable, held: np.ndarray) -> np.ndarray:
    """Also all that the journey layer works out: the first and the last touch, the last gap, and
    how often each input repeats."""
    one_hot, firsts, lasts = _one_hot(table), table.ends - table.lengths, table.ends - 1
    repeats = np.column_stack([codes == np.roll(codes, 1) for codes in _categories(table)])
    repeats[firsts] = False
    parts = [_by_journey(table, sparse.csr_array(part)) for part in (one_hot, repeats * 1.0)]
    gaps = table.ages()[np.maximum(lasts - 1, firsts), None]
    return _trees(table, held, _with_ages(table, *parts, one_hot[firsts], one_hot[lasts], gaps))


def _trees(table: JourneyTable, held: np.ndarray, design: sparse.csr_array) -> np.ndarray:
    """The number of trees is chosen by cross-validation among the training users."""
    design, labels = sparse.csr_matrix(design), table.converted[~held]
    data = lightgbm.Dataset(design[~held], labels)
    folds = GroupKFold(3).split(labels, groups=table.user_hashes[~held])
    stopping = [lightgbm.early_stopping(50, verbose=False)]
    losses = lightgbm.cv(_TREES, data, 2_000, folds=folds, callbacks=stopping)
    rounds = len(losses["valid binary_logloss-mean"])
    return lightgbm.train(_TREES, data, rounds).predict(design[held])


def _categories(table: JourneyTable) -> list[np.ndarray]:
    return [column.values for column in table.touch_columns.values() if column.labels]


def _one_hot(table: JourneyTable) -> sparse.csr_array:
    touches = np.arange(len(table.owners))
    parts = [sparse.csr_array((np.ones(len(touches)), (touches, c))) for c in _categories(table)]
    return sparse.hstack(parts, format="csr")


def _by_journey(table: JourneyTable, of_touches: sparse.csr_array) -> sparse.csr_array:
    touches = np.arange(len(table.owners))
    return sparse.csr_array((np.ones(len(touches)), (table.owners, touches))) @ of_touches


def _with_ages(table: JourneyTable, *parts: sparse.csr_array | np.ndarray) -> sparse.csr_array:
    ages = np.log1p(table.ages()) / 5
    oldest, mean = ages[table.ends - table.lengths], np.bincount(table.owners, ages) / table.lengths
    rest = np.column_stack([np.log(table.lengths), oldest, mean])
    return sparse.hstack([*parts, rest], format="csr")
