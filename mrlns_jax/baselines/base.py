"""A model without invariant and specific codes."""

from collections.abc import Sequence

from mrlns_jax.backbones.base import Backbone, Codes
from mrlns_jax.frames import Modality, as_frames


class Baseline(Backbone):
    """`predict` and `loss` find the inputs in `codes.extra`, as `Frames`. MRLNS does not attach to it."""

    needs_three = True
    needs_alignment = False

    def extract(self, inputs: Sequence[Modality], training: bool) -> Codes:
        return Codes((), (), [as_frames(x) for x in inputs])
