"""The quick way through a column gives what the shared reader gives for each of its cells."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from somebus_sim import InputError
from somebus_sim.jobs.logs.values.quantities import counts, durations, typed_megabytes
from somebus_sim.support.numbers.quantities import read_binary_size, read_duration

DURATIONS = st.from_regex(r"([0-9]-)?([0-9]{1,3}:){0,2}[0-9]{1,2}([.,][0-9]{3})?m?", fullmatch=True)
SIZES = st.from_regex(r"[0-9]{1,4}([.,][0-9]{1,3})?([KMGTx]|gb| MiB)?", fullmatch=True)


def one_by_one(read, texts, *options):
    values = []
    for text in texts:
        try:
            values.append(read(text, *options))
        except InputError:
            values.append(math.nan)
    return values


@settings(max_examples=20)
@given(st.lists(DURATIONS, min_size=10), st.sampled_from([None, 60]), st.booleans())
def test_durations(texts, bare, hours_first):
    expected = one_by_one(read_duration, texts, bare, hours_first)
    np.testing.assert_allclose(durations(pa.array(texts), bare, hours_first), expected)


@settings(max_examples=20)
@given(st.lists(SIZES, min_size=10), st.sampled_from([1, 2**20]))
def test_sizes(texts, bare):
    expected = one_by_one(read_binary_size, texts, bare)
    np.testing.assert_allclose(counts(pa.array(texts), bare), expected)


def test_memory_as_a_user_types_it():
    assert [typed_megabytes("memory", each) for each in ("4G", " 512 mb", 1.5)] == [4096, 512, 1.5]
    for wrong in ("1,500M", "-1", True, "4 hours"):
        with pytest.raises(InputError, match="512M or 4G"):
            typed_megabytes("memory", wrong)
