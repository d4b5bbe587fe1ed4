"""Who watched what, from a table or from a MovieLens-style file."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedsim.core.errors import InputError, listing
from fedsim.data.table import Categories, Table, normalised

_USUAL_NAMES = {
    "user": ("user", "customer", "person", "viewer"),
    "item": ("item", "movie", "film", "product", "programme", "program", "title"),
    "rating": ("rating", "stars", "score", "value"),
    "time": ("timestamp", "time", "date", "day"),
}


@dataclass(frozen=True)
class ViewingHistory:
    watched: sparse.csr_array
    """Shape (users, items): 1 where there is a row, whatever its rating."""
    items: list[str]
    """Most watched first."""
    all_items: int
    all_users: int


def read_views(table: Table, user: str | None, item: str | None, most_items: int) -> ViewingHistory:
    """The `most_items` most watched items, and the users who watched two or more of them."""
    users, items = users_and_items(table, user, item)
    pairs = np.unique(users.codes.astype(np.int64) * len(items.names) + items.codes)
    places = np.divmod(pairs, len(items.names))
    watched = sparse.csr_array((np.ones(len(pairs)), places), (len(users.names), len(items.names)))
    kept = np.argsort(-watched.sum(axis=0), kind="stable")[:most_items]
    watched = watched[:, kept]
    active, popular = watched.sum(axis=1) >= 2, np.isin(items.codes, kept)
    table.leave_out(np.flatnonzero(~popular), "of items that are not among the most watched")
    table.leave_out(np.flatnonzero(popular & ~active[users.codes]), "of users with only one item")
    watched = watched[np.flatnonzero(active)]
    watched.sort_indices()
    names = [items.names[at] for at in kept]
    return ViewingHistory(watched, names, len(items.names), len(users.names))


def users_and_items(
    table: Table, user: str | None, item: str | None
) -> tuple[Categories, Categories]:
    user, item = _column_for(table, "user", user), _column_for(table, "item", item)
    if user == item:
        raise InputError(f'--user and --item are both "{user}". Name two columns.')
    return table.complete_categories(user), table.complete_categories(item)


def usual_column(table: Table, role: str) -> str | None:
    for usual in _USUAL_NAMES[role]:
        for column in table.columns:
            if "".join(filter(str.isalnum, normalised(column))).removesuffix("id") == usual:
                return column
    return None


def _column_for(table: Table, role: str, named: str | None) -> str:
    if named:
        return table.find(named)
    if column := usual_column(table, role):
        return column
    raise InputError(
        f"No column of {table.name} is clearly the {role}. Name it with --{role}; there are "
        f"{listing(table.columns)}."
    )
