"""The randomness that a verdict rests on."""

import secrets


def draw_signs(bits: int) -> list[int]:
    """Fair, independent signs from the operating system's generator. There is no seed."""
    return [secrets.choice((-1, 1)) for _ in range(bits)]
