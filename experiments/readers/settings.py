"""The flags by which both binaries read a user's own data."""

from typing import Annotated, Literal

EncodingName = Annotated[str, "The encoding of tables in text, such as cp1252 or utf-16. It is not guessed."]
MatchCase = Annotated[bool, "Keep labels apart that differ only in letter case, such as a and A."]
MergeCase = Annotated[bool, "Take labels as one that differ only in letter case, such as Cat and cat."]
Na = Annotated[
    Literal["auto", "name", "missing"],
    "Whether NA or null among labels is a name, or marks a row without a label. 'auto' asks if it occurs.",
]
Sheet = Annotated[str, "The sheet to read, in a workbook that has several."]
Kinds = Annotated[
    tuple[str, ...],
    "Kinds of inputs or columns that are not as inferred, as in audio=sequence, zip=category, note=text, "
    "day=date:%d/%m/%Y, or with a pretrained encoder photo=image:facebook/dinov2-small.",
]
