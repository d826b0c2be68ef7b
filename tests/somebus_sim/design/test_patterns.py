import pytest

from somebus_sim import PATTERNS, Design


def machine(nodes, pattern="uniform", **options):
    return Design(nodes=nodes, threads=1, t_over_r=1, pattern=pattern, topology="1d", **options)


@pytest.mark.parametrize(
    ("pattern", "targets"),
    [
        ("bit-reverse", [0, 4, 2, 6, 1, 5, 3, 7]),
        ("perfect-shuffle", [0, 2, 4, 6, 1, 3, 5, 7]),
        ("bit-complement", [7, 6, 5, 4, 3, 2, 1, 0]),
        ("tornado", [3, 4, 5, 6, 7, 0, 1, 2]),
        ("neighbor", [1, 2, 3, 4, 5, 6, 7, 0]),
    ],
)
def test_permutations_of_eight_nodes(pattern, targets):
    assert [PATTERNS[pattern](source, machine(8, pattern)) for source in range(8)] == targets


@pytest.mark.parametrize(
    ("pattern", "target"), [("transpose", 13), ("tornado", 8), ("neighbor", 8)]
)
def test_patterns_on_the_grid(pattern, target):
    assert PATTERNS[pattern](7, Design(nodes=16, threads=1, t_over_r=1)) == target
