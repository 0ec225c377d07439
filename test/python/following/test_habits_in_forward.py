"""What a forward pass reads and writes besides its batch, under random plans."""

import pytest

import attribute_habits
import autograd_habits
import outside_habits
import package_habits
import state_habits
from habit import habits_of
from twins import SEEDS, assert_followed_or_refused

HABITS = habits_of(attribute_habits, state_habits, autograd_habits, outside_habits, package_habits)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("habit", HABITS, ids=lambda habit: habit.name)
def test_a_habit_in_the_forward_pass(habit, seed):
    assert_followed_or_refused([habit], seed)
