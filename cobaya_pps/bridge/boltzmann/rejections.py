"""Counting the points that CAMB rejects, which act as a prior that nobody wrote down."""

import logging
from collections import Counter

_WARN_AT = (10, 100, 1000, 10_000)


class Rejections:
    """How many points CAMB was given, and why it rejected those that it did."""

    def __init__(self, log: logging.Logger) -> None:
        self._log, self.tried = log, 0
        self.reasons: Counter[str] = Counter()

    def add(self, reason: object, at_once: bool = False) -> None:
        """Count one of the points `tried` as rejected; if `at_once`, say so of the first too."""
        self.reasons[" ".join(str(reason).split())[:120]] += 1
        if self.reasons.total() in (*_WARN_AT, int(at_once)):
            self.report()

    def report(self) -> None:
        """Log the count, if there is any."""
        if count := self.reasons.total():
            self._log.warning(
                "CAMB rejected %d of %d points (%.3g%%). They have zero posterior, and so act as a "
                "hidden prior. Most often: %s",
                count,
                self.tried,
                100 * count / max(self.tried, count),
                self.reasons.most_common(1)[0][0],
            )
