"""Keeps user 7 and film 7 from becoming one node for want of --source-type and --target-type."""

from stoker.importing.edge_tables.ends import SIDES
from stoker.importing.edge_tables.table import EdgeTable
from stoker.importing.faults import quoted
from stoker.importing.names import words_of
from stoker.runtime.errors import InputError

_FILLERS = SIDES | set(words_of("id ids idx index key no number code name node vertex entity"))
# Kinds of thing, which need no "id" after them to be recognised.
_KINDS = words_of(
    "user uid customer client visitor person student patient author actor employee item iid "
    "product asin movie film book song track artist album playlist game app video post tweet "
    "tag hashtag paper article document doc word venue course business merchant store company "
    "drug compound disease gene protein group device session query"
)
# Roles that a thing of any kind can have towards another of its kind.
_ROLES = words_of(
    "parent child friend follower followee followed following follows neighbor neighbour contact "
    "cited citing cites citation reference ref manager supervisor boss reports mentor advisor "
    "referrer referred inviter invited partner spouse peer other related similar linked link "
    "next previous prev predecessor successor ancestor descendant father mother sibling reply "
    "replied mention mentioned mentions retweet retweeted trusts trusted dependency depends "
    "prerequisite duplicate regulator collaborator connection opponent"
)
# Two sides of one dealing, which the same people take in turn.
_PARTIES = (
    *("buyer seller", "winner loser", "lender borrower", "debtor creditor", "home away"),
    *("white black", "attacker victim defender", "asker answerer", "exporter importer"),
    *("voter candidate", "predator prey", "pickup dropoff", "departure arrival", "in out"),
)
_SHARED_ROOT = 4  # letters, as in rater and rated, or caller and callee


def refuse_merging_kinds(edges: EdgeTable) -> None:
    """Stop if the ends are named as two kinds of thing, and some id is among both."""
    table = edges.table
    source, target = (_stem(table.names[column]) for column in edges.ends)
    keyed = all(table.names[column].casefold().endswith(("id", "key")) for column in edges.ends)
    if not source or not target or _one_kind(source, target):
        return
    if not keyed and {*source, *target}.isdisjoint(_KINDS):
        return
    if shared := edges.shared_ids():
        count, example = shared
        raise InputError(
            f"{table.path}: {' and '.join(map(table.title, edges.ends))} seem to be two kinds of "
            f"node, and ids that are in both would merge: {count:,}, such as {quoted(example)}. "
            f"Keep them apart with --source-type {'_'.join(source)} --target-type "
            f"{'_'.join(target)}, or add --one-type if they are the same nodes"
        )


def _stem(name: str) -> list[str]:
    """The words that say what a column holds: `srcUserId` and `userid` give user."""
    words = (word if len(word) < 5 else word.removesuffix("id") for word in words_of(name))
    return [word for word in words if word not in _FILLERS and len(word) > 1 and word.isalpha()]


def _one_kind(source: list[str], target: list[str]) -> bool:
    words = {*source, *target}
    if not words.isdisjoint(_ROLES) or any(words <= set(pair.split()) for pair in _PARTIES):
        return True
    return any(
        a.endswith(b) or b.endswith(a) or a[:_SHARED_ROOT] == b[:_SHARED_ROOT]
        for a in source
        for b in target
    )
