"""Five photos of each of six kinds, and how many of the others are then right. `-m '' -s` prints the figures."""

import numpy as np
import pytest

from engine.networks import BUILT_IN, Network, describe
from engine.teaching.learning import learn
from engine.teaching.lesson import BACKBONE, Example
from engine.teaching.storage import start_lesson

# By ImageNet's class numbers. The kinds are model-labelled.
KINDS = {
    "a dog": range(151, 269),
    "a bird": [*range(7, 25), *range(80, 101), *range(127, 147)],
    "a reptile": range(33, 69),
    "an insect or a spider": [*range(70, 78), *range(300, 327)],
    "a vehicle": (405, 450, 510, 561, 565, 595, 665, 671, 675, 690, 705, 751, 780, 820, 867, 895),
    "food": range(924, 970),
}
OTHERS = [pytest.param(name, marks=pytest.mark.slow) for name in BUILT_IN if name != BACKBONE]


@pytest.mark.parametrize("backbone", [BACKBONE, *OTHERS])
def test_five_photos_of_each_kind(shared, backbone):
    rows = [line.split() for line in (shared / "reference/list.txt").read_text().splitlines()]
    model, empty, random = describe(backbone), start_lesson(backbone), np.random.default_rng(0)
    with Network(model, taps=[model.embedding]) as network:

        def embedding(name):
            return network.classify(shared / "reference/images" / name, [model.embedding]).tensors[model.embedding][0]

        kinds = [np.array([embedding(name) for name, number in rows if int(number) in own]) for own in KINDS.values()]
    right, estimated = [], []
    for _ in range(50):
        lesson, shuffled = empty, [random.permutation(photos) for photos in kinds]
        for name, photos in zip(KINDS, shuffled, strict=True):
            lesson = lesson.with_examples(name, [Example(photo, take) for take, photo in enumerate(photos[:5])])
        learnt = learn(lesson)
        right += [learnt.head.logits(photos[5:]).argmax(1) == kind for kind, photos in enumerate(shuffled)]
        estimated += [estimate.right / estimate.tested for estimate in learnt.estimates.values()]
    accuracy = np.concatenate(right).mean()
    print(f"\n{backbone}: {accuracy:.1%} right; the held-out estimate was {np.mean(estimated):.1%}")
    assert accuracy >= (0.95 if backbone == BACKBONE else 0.25)
