"""The presenter of a stored reference."""

from engine.compare.capture.job import StoredReference
from engine.core.presenter import Presenter
from engine.core.results import Summary
from engine.core.wording import count, number, size


class StoredReferencePresenter(Presenter[StoredReference]):
    def verdict(self) -> Summary:
        result = self.result
        total = size(result.fixed_bytes + result.row_count * result.bytes_per_row)
        stored = f"{count(result.row_count, 'row')} in {total}"
        if result.largest_error is None:
            return Summary("caution", "Approximate", f"{result.title} holds {stored}, as 16-bit clipped log-probs.")
        ratio = number(result.logit_bytes_per_row / result.bytes_per_row)
        headline = (
            f"{result.title} holds {stored}, of which a fixed {size(result.fixed_bytes)} is the head. "
            f"Each row is {ratio}× smaller than its 16-bit logits."
        )
        return Summary("good", "Captured", headline, (("Largest logit error on replay", number(result.largest_error)),))
