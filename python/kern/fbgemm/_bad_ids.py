"""What `bounds_check_mode` does with an id that names no row of its table. No mode reads out of bounds."""

from __future__ import annotations

import os
import warnings

from torch import Tensor

from kern._types import BadIndices
from kern.fbgemm._types import BoundsCheckMode
from kern.torch._anchor_value import ReadSchedule


class BadIds:
    """WARNING and IGNORE skip and count bad ids, and WARNING reports them. FATAL and NONE raise an error."""

    def __init__(self, mode: BoundsCheckMode) -> None:
        self.mode = BoundsCheckMode(int(os.environ.get("FBGEMM_TBE_BOUNDS_CHECK_MODE", mode)))
        name = self.mode.name.removeprefix("V2_")
        self.handling: BadIndices = "skip" if name in ("WARNING", "IGNORE") else "fail"
        self._warns = name == "WARNING"
        self._reported = 0
        self._reads = ReadSchedule()

    def count(self, skipped: Tensor, total: Tensor) -> None:
        """Adds a lookup's count to the module's `total`. A GPU is seldom asked for it, since that waits."""
        if skipped.is_cpu and not skipped.item():
            return
        total.data.add_(skipped)
        if skipped.is_cpu or self._reads.is_due(total):
            self.report(total)

    def report(self, total: Tensor) -> None:
        """Warns of the first bad id, and then whenever their number has doubled."""
        if self._warns and not total.is_meta and (count := int(total)) > 2 * self._reported:
            self._reported = count
            warnings.warn(
                f"{count} ids so far were outside their tables, and were skipped: the module's "
                "bounds_check_warning counts them. For an error that names the first, use "
                "BoundsCheckMode.FATAL, or set FBGEMM_TBE_BOUNDS_CHECK_MODE=0 in the environment",
                RuntimeWarning,
                stacklevel=2,
            )
