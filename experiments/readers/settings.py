"""The flags by which both binaries read a user's own data."""

from typing import Annotated

EncodingName = Annotated[str, "The encoding of tables in text, such as cp1252 or utf-16. It is not guessed."]
MatchCase = Annotated[bool, "Keep labels apart that differ only in letter case, such as a and A."]
Kinds = Annotated[
    tuple[str, ...],
    "Kinds of inputs or columns that are not as inferred, as in audio=sequence, zip=category, note=text or "
    "day=date:%d/%m/%Y.",
]
