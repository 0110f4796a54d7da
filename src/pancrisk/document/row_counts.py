"""Row counts that identify their rows and, with several rows per person, their distinct people."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pancrisk.utils.typing import Bools

FINGERPRINT_MODULUS = 2**62 - 57
"""A prime, small enough that the sum of two fingerprints fits in 64 bits."""


class PersonCount(int):
    """A number of distinct people, to which the limits for rows do not apply."""

    __slots__ = ()


class CaseRowCount(int):
    """A number of rows with the outcome, to which `SuppressionLimits.case_rows` applies."""

    __slots__ = ()


class HashedCount(int):
    """The size of a set of rows, one per person. `fingerprint` is as in `RowCount`."""

    fingerprint: int

    @classmethod
    def from_mask(cls, rows: Bools) -> Self:
        bitset = _to_bitset(rows)
        return cls._from_fingerprint(bitset.bit_count(), bitset)

    @classmethod
    def _from_fingerprint(cls, size: int, fingerprint: int) -> Self:
        count = cls(size)
        count.fingerprint = fingerprint % FINGERPRINT_MODULUS
        return count

    def __sub__(self, other: Any) -> int:
        size = super().__sub__(other)
        if isinstance(other, HashedCount):
            return HashedCount._from_fingerprint(size, self.fingerprint - other.fingerprint)
        return size

    def __add__(self, other: Any) -> int:
        size = super().__add__(other)
        if isinstance(other, HashedCount):
            return HashedCount._from_fingerprint(size, self.fingerprint + other.fingerprint)
        return size


class AllCaseHashedCount(HashedCount, CaseRowCount):
    """The `HashedCount` of all of a sample's rows with the outcome."""


class RowCount(int):
    """The size of a set of rows, which disclosure control tests by its `person_count`.

    Subtracting a subset, or adding a disjoint set, gives another `RowCount`. Other arithmetic
    gives a plain `int`, to which the conservative `SuppressionLimits` apply.
    """

    _bitset: int
    _person: NDArray[np.intp]

    @classmethod
    def from_mask(cls, rows: Bools, person: NDArray[np.intp]) -> Self:
        """Count the mask `rows`, where `person` is the person index of every row."""
        return cls._from_bitset(_to_bitset(rows), person)

    @classmethod
    def _from_bitset(cls, bitset: int, person: NDArray[np.intp]) -> Self:
        count = cls(bitset.bit_count())
        count._bitset, count._person = bitset, person
        return count

    @cached_property
    def person_count(self) -> int:
        packed = np.frombuffer(self._bitset.to_bytes(-(-len(self._person) // 8)), np.uint8)
        rows = np.unpackbits(packed, count=len(self._person)).view(np.bool_)
        return int(np.count_nonzero(np.bincount(self._person[rows])))

    @cached_property
    def fingerprint(self) -> int:
        """A hash of the rows. Those of disjoint sets add, modulo `FINGERPRINT_MODULUS`."""
        return self._bitset % FINGERPRINT_MODULUS

    def __sub__(self, other: Any) -> int:
        if self._has_same_source(other) and self._bitset & other._bitset == other._bitset:
            return RowCount._from_bitset(self._bitset ^ other._bitset, self._person)
        return super().__sub__(other)

    def __add__(self, other: Any) -> int:
        if self._has_same_source(other) and not self._bitset & other._bitset:
            return RowCount._from_bitset(self._bitset | other._bitset, self._person)
        return super().__add__(other)

    def __radd__(self, other: Any) -> int:
        """Keep the people in `sum(counts)`, which starts from 0."""
        return self if type(other) is int and other == 0 else super().__radd__(other)

    def _has_same_source(self, other: object) -> bool:
        return isinstance(other, RowCount) and other._person is self._person


class AllCaseRowCount(RowCount, CaseRowCount):
    """The `RowCount` of all of a sample's rows with the outcome."""


class ExcludedRowCount(int):
    """A number of rows that are not analysed, to which the sample's limits do not apply."""

    person_count: int

    @classmethod
    def from_mask(cls, rows: Bools, person: NDArray[np.intp]) -> Self:
        count = cls(rows.sum())
        count.person_count = len(np.unique(person[rows]))
        return count


def _to_bitset(rows: Bools) -> int:
    return int.from_bytes(np.packbits(rows).tobytes())


def get_person_count(count: int) -> int:
    """Return the distinct people in `count`, a result of `AnalysisSample.count_rows`."""
    return count.person_count if isinstance(count, RowCount) else count
