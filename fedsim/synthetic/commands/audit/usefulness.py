"""How well synthetic rows stand in for the real ones."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier

from fedsim.core.arrays import Ints
from fedsim.core.errors import InputError
from fedsim.data.records import Records
from fedsim.data.table import normalised
from fedsim.evidence.shares import Share
from fedsim.models.input_encoding import InputEncoding
from fedsim.synthetic.commands.audit.inputs import MOST_ROWS, AuditInputs
from fedsim.synthetic.commands.audit.result import Closeness, Transfer
from fedsim.synthetic.commands.audit.settings import AuditSettings
from fedsim.synthetic.utility import UtilityQueries


def closeness(questions: UtilityQueries, records: Records) -> Closeness:
    singles, pairs, queries = questions.distances(records.cells)
    worst = np.argsort(-singles, kind="stable")[:12]
    return Closeness(
        one_way=singles.mean(),
        two_way=pairs,
        query_error=queries,
        by_column={records.columns[at].name: singles[at] for at in worst},
    )


def transfer(inputs: AuditInputs, settings: AuditSettings) -> Transfer:
    """Train on synthetic and test on real."""
    records, sides = inputs.records, inputs.sides
    names = [normalised(each.name) for each in records.columns]
    column = names.index(normalised(str(settings.label)))
    # Pictures are classified by their pixels alone.
    read = np.arange(records.pixels) if records.pixels else np.delete(np.arange(len(names)), column)
    if not len(read):
        raise InputError("--label needs another column to be predicted from. Drop it.")
    labels, tested = records.cells[:, column].astype(int), sides.others[:MOST_ROWS]

    def accuracy(rows: Ints) -> Share:
        cells = records.cells[np.ix_(rows, read)]
        encode = InputEncoding.fit(cells, records.levels[read], records.pixels).encode
        learner = RandomForestClassifier(60, min_samples_leaf=3, random_state=settings.seed % 2**32)
        if records.pixels and np.ptp(labels[rows]):  # A forest would split on blur and noise.
            learner = RidgeClassifier(alpha=len(rows) / 10)
        learner.fit(encode(cells), labels[rows])
        guesses = learner.predict(encode(records.cells[np.ix_(tested, read)]))
        return Share.of((guesses == labels[tested]).sum(), len(tested))

    majority = np.bincount(labels[tested]).max() / len(tested)
    synthetic, real = accuracy(inputs.synthetic[:MOST_ROWS]), accuracy(sides.members[:MOST_ROWS])
    return Transfer(synthetic=synthetic, real=real, majority=majority)
