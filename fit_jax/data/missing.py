"""How tables spell a missing value, in lower case."""

MISSING = frozenset({"", "nan", "na", "n/a", "#n/a", "<na>", "null", "?"})
# Among words, these may also be North America and a kind of allele.
ALSO_NAMES = frozenset({"na", "null"})
# These count as missing only in a column whose kind is number, boolean or date.
BLANKS = MISSING | {"nat", "none", "-", "."}
