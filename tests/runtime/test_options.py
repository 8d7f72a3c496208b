"""Validation and selection of declared options."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lensrecon import LensreconError
from lensrecon.runtime.options import (
    DeviceOptions,
    SeedOptions,
    make_integer_tuple_parser,
    select_non_default_options,
    validate_options,
)


@given(st.integers(0, 2**32))
def test_validation_restores_the_defaults_that_selection_drops(seed):
    selected = select_non_default_options(SeedOptions, {"seed": seed, "device": "cpu"})
    assert selected == ({"seed": seed} if seed else {})
    assert validate_options(SeedOptions, selected) == {"seed": seed}


@pytest.mark.parametrize("seed", [-1, float("nan"), "1", np.ones(2)])
def test_value_that_violates_a_constraint_is_rejected(seed):
    with pytest.raises(LensreconError, match="--seed must be from 0 to 4294967296"):
        validate_options(SeedOptions, {"seed": seed})


def test_unknown_choice_lists_the_valid_choices():
    with pytest.raises(LensreconError, match=r"gpu: no such --device\. Use auto, cpu, cuda"):
        validate_options(DeviceOptions, {"device": "gpu"})


def test_integer_tuple_parser_requires_a_full_match():
    parse_size = make_integer_tuple_parser(r"\d+x\d+", "4x3")
    assert parse_size("640x480") == (640, 480)
    with pytest.raises(ValueError, match="like 4x3"):
        parse_size("640x480x3")
