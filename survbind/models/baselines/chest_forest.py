"""A random survival forest with log-rank splits, held as plain arrays."""

import math

import numpy as np

from survbind.models.fitted import Fitted, unfitted

_SHARE_IN_A_TREE = 0.632  # drawn without replacement, so that a leaf's patients are distinct
_Node = tuple[int, float, int, float]


class SurvivalForest(Fitted):
    """Predicts Ishwaran's mortality: a leaf's Nelson-Aalen hazard, summed over the event times.

    A leaf is one number for about `leaf` patients or more.

    Args:
        cuts: The thresholds tried for each feature, at evenly spaced ranks.
        neighbours: A threshold is the mean of so many values on each side, and so no one patient's.
    """

    def __init__(self, trees: int, leaf: int, cuts: int = 10, neighbours: int = 3) -> None:
        super().__init__()
        self.trees, self.leaf, self.cuts, self.neighbours = trees, leaf, cuts, neighbours
        # The roots come first. A node has children `left` and the next; a leaf is its own `left`.
        self.feature, self.threshold, self.left = unfitted(), unfitted(), unfitted()
        self.mortality = unfitted()

    def fit(
        self,
        values: np.ndarray,
        time: np.ndarray,
        event: np.ndarray,
        random: np.random.Generator,
        share: float = _SHARE_IN_A_TREE,
        tried: int | None = None,
    ) -> None:
        """Each tree takes a `share` of the patients, and each split `tried` of the features."""
        latest_first = np.argsort(-time, kind="stable")
        columns = np.ascontiguousarray(values[latest_first].T)
        time, event = time[latest_first], event[latest_first]
        event_times = np.unique(time[event])
        # An event adds to the cumulative hazard at its own time, and at each later one.
        reach = len(event_times) - np.searchsorted(event_times, time)
        tried = tried or math.ceil(math.sqrt(len(columns)))

        nodes: list[_Node] = []
        members = [
            np.sort(random.choice(len(time), math.ceil(share * len(time)), replace=False))
            for _ in range(self.trees)
        ]
        for node, rows in enumerate(members):  # which grows as nodes split
            features = random.choice(len(columns), tried, replace=False)
            if split := self._split(columns[np.ix_(features, rows)], time[rows], event[rows]):
                feature, threshold = features[split[0]], split[1]
                nodes.append((feature, threshold, len(members), 0.0))
                low = columns[feature, rows] <= threshold
                members += [rows[low], rows[~low]]
            else:
                hazard = event[rows] / _at_risk(time[rows])
                nodes.append((0, np.inf, node, float(hazard @ reach[rows])))
        self.feature, self.threshold, self.left, self.mortality = map(
            np.array, zip(*nodes, strict=True)
        )

    def forward(self, values: np.ndarray) -> np.ndarray:
        nodes = np.tile(np.arange(self.trees), (len(values), 1))
        while (self.left[nodes] != nodes).any():
            own = np.take_along_axis(values, self.feature[nodes], axis=1)
            nodes = self.left[nodes] + (own > self.threshold[nodes])
        return self.mortality[nodes].mean(axis=1)

    def _split(
        self, columns: np.ndarray, time: np.ndarray, event: np.ndarray
    ) -> tuple[int, np.float64] | None:
        """The column and threshold with the largest log-rank statistic, if any splits the node."""
        count = len(time)
        if count < 2 * self.leaf or not event.any():
            return None
        ranks = np.linspace(self.leaf, count - self.leaf, min(self.cuts, count)).round().astype(int)
        low = (
            columns.T[:, :, None] <= np.sort(columns, axis=1)[:, ranks - 1]
        )  # [patient, column, cut]
        low_so_far = low.reshape(count, -1).cumsum(axis=0, dtype=np.int32)

        at_risk, events = np.unique(_at_risk(time)[event], return_counts=True)
        share = low_so_far[at_risk - 1] / at_risk[:, None]
        excess = low[event].sum(axis=0).ravel() - events @ share
        variance = (events * (at_risk - events) / np.maximum(at_risk - 1, 1)) @ (share - share**2)
        allowed = (count - low_so_far[-1] >= self.leaf) & (variance > 0)
        if not allowed.any():
            return None
        best = np.divide(excess**2, variance, out=np.full_like(excess, -1), where=allowed).argmax()
        column, cut = divmod(int(best), len(ranks))
        # Between the sides, so that a value which many share does not cross by a rounding error.
        values, below = columns[column].astype(np.float64), low[:, column, cut]
        near = self.neighbours
        return column, np.mean([np.sort(values[below])[-near:], np.sort(values[~below])[:near]])


def _at_risk(latest_first: np.ndarray) -> np.ndarray:
    """How many patients have a time no earlier than each."""
    return np.searchsorted(-latest_first, -latest_first, side="right")
