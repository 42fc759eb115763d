"""Ids that a slip would turn into a stranger, who could then be given a dose that has already overdosed them."""

import re
import string

from ..errors import shown

# What a record says for a patient who is meant to have no id, so that a blank is always a slip.
NAMELESS = "unnamed"
NEEDS_ID = (
    f"each visit needs its patient's id in full; fill it in, or write {NAMELESS!r} for someone who will not return"
)
_NO_ID = re.compile(r"[\W_]*(ditto|do\.|idem|same|(same )?as above|unknown|none|tb[cd])?[\W_]*")
_BARE = re.compile(r"[a-z]*(?:[1-9][0-9]*)?")
_ZEROS = re.compile(r"0(?<!\d0)(?<!\d\.0)0*(?=\d)")  # but 1.01 is not 1.1
_MARKS = re.compile(rf"[ {re.escape(string.punctuation)}\u2010-\u2027\u2212]+")
_LOOSE = re.compile(r"-(?:(?<!\d-)|(?!\d))")


def is_no_id(folded: str) -> bool:
    """Whether a cell is a ditto mark or a placeholder."""
    return not folded[-1:].isdigit() and bool(_NO_ID.fullmatch(folded))


def too_alike(known: str) -> str:
    return (
        f"the id differs from {shown(known)} only in punctuation, spaces or leading zeros; spell one patient's id in "
        "one way, or give two patients ids that differ more"
    )


class Roster:
    """The ids so far, as `category_key` folds them. P-031 is too like P31, and 1-12 like 112, but not like 11-2."""

    def __init__(self) -> None:
        self._plain: dict[str, str] = {}  # with no leading zeros, and no marks but one between two numbers
        self._joined: dict[str, str] = {}  # those that have such a mark, without it

    def add(self, ids: list[str]) -> tuple[int, str] | None:
        """Add ids, up to the first that is too like another. Returns its place, and that other."""
        plains = joins = ids
        if len(ids) > 1 or (ids and not _BARE.fullmatch(ids[0])):
            text = "\n".join(ids)
            marked = _LOOSE.sub("", _MARKS.sub("-", _ZEROS.sub("", text)))
            plains = marked.split("\n")
            joins = _ZEROS.sub("", _MARKS.sub("", text)).split("\n") if "-" in marked else plains
        for place, folded in enumerate(ids):
            plain, joined = plains[place], joins[place]
            other = self._plain.get(plain) or self._joined.get(plain) or ("-" in plain and self._plain.get(joined))
            if other and other != folded:
                return place, other
            self._plain[plain] = folded
            if "-" in plain:
                self._joined[joined] = folded
        return None

    def remove(self, folded: str) -> None:
        """Take back the latest id."""
        for forms in (self._plain, self._joined):
            if forms and forms[last := next(reversed(forms))] == folded:
                del forms[last]
