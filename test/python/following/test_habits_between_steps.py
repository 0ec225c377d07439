"""What a script does to its tensors, modules and optimizer between steps, under random plans."""

import pytest

import editing_habits
import optimizer_habits
import reading_habits
from habit import habits_of
from twins import SEEDS, assert_followed_or_refused

HABITS = habits_of(reading_habits, editing_habits, optimizer_habits)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("habit", HABITS, ids=lambda habit: habit.name)
def test_a_habit_between_steps(habit, seed):
    assert_followed_or_refused([habit], seed)
