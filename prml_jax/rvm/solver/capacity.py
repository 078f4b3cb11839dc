"""How many slots a fit gets. It starts with few, and is run again with more if it fills them."""

from collections.abc import Iterator
from typing import NamedTuple

from prml_jax.rvm.solver import tuning


class Capacity(NamedTuple):
    """Slots for the kept bases, and the rank of the kernel's root if that replaces its matrix."""

    slots: int
    rank: int | None = None


class Plan(NamedTuple):
    """What is known of a fit before it starts."""

    kernel: bool  # whether there is a basis for each row, and not for each column
    gaussian: bool  # whether the likelihood is
    stationary: bool = False
    has_root: bool = False  # whether the kernel over one input has low numerical rank

    def first_slots(self, n_rows: int, n_columns: int, n_bases: int) -> int:
        many = self.gaussian and n_rows > tuning.FEW_BASES
        slots = (
            min(n_bases, tuning.USUAL_SLOTS) if n_bases <= tuning.MANY_BASES else tuning.MANY_SLOTS
        )
        if not self.kernel:
            expected = min(n_columns, n_rows, tuning.MOST_FIRST_COLUMNS) * tuning.SLOTS_A_COLUMN
            return min(max(slots, -(-int(expected) // 16) * 16), n_bases)
        if n_rows <= tuning.SMALL_GRAM:
            slots = tuning.FEW_SLOTS
        elif not self.gaussian:
            # Labels and counts carry little information, so few bases stay.
            slots = tuning.USUAL_SLOTS
        return slots * (3 if many and self.stationary and n_columns > tuning.FEW_COLUMNS else 1)

    def capacities(
        self, n_rows: int, n_columns: int, n_bases: int, least: int
    ) -> Iterator[Capacity]:
        """What to try in turn, each with at `least` this many slots."""
        if self.has_root and self.gaussian and n_columns == 1:
            for rank in tuning.ROOT_RANKS:
                slots = rank // tuning.RANK_A_SLOT
                if least <= slots < n_bases and tuning.ROWS_A_RANK * rank <= n_rows:
                    yield Capacity(slots, rank)
                    least = max(least, 3 * tuning.FEW_SLOTS)
        slots = max(self.first_slots(n_rows, n_columns, n_bases), least)
        while slots < n_bases:
            yield Capacity(slots)
            slots *= 3 if slots < tuning.TRIPLING_LIMIT else 2
        yield Capacity(n_bases)
