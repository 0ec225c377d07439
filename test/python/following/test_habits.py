"""Several habits in one script, and habits with Hugging Face's models, under random plans."""

import random

import pytest

import attribute_habits
import autograd_habits
import editing_habits
import hugging_face_habits
import optimizer_habits
import outside_habits
import reading_habits
import state_habits
from habit import habits_of
from twins import SEEDS, assert_followed_or_refused

COMBINATIONS_PER_SEED = 10
HABITS = habits_of(
    reading_habits,
    editing_habits,
    optimizer_habits,
    attribute_habits,
    state_habits,
    autograd_habits,
    outside_habits,
)
COMBINABLE = [habit for habit in HABITS if not habit.culprit and not habit.alone]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("draw", range(COMBINATIONS_PER_SEED))
def test_habits_together(draw, seed):
    rng = random.Random(seed * COMBINATIONS_PER_SEED + draw)
    habits = rng.sample([habit for habit in COMBINABLE if not habit.exclusive], rng.randint(2, 3))
    # The last habit may make the optimizer, which then has the parameters that the others added.
    habits.append(rng.choice([habit for habit in COMBINABLE if habit not in habits]))
    assert_followed_or_refused(habits, seed)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("habit", habits_of(hugging_face_habits), ids=lambda habit: habit.name)
def test_a_habit_with_hugging_face(habit, seed):
    assert_followed_or_refused([habit], seed)
