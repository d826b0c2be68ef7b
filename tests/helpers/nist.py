"""NIST's reference problems for nonlinear regression."""

import re
from dataclasses import dataclass
from math import pi

import numpy as np
import torch
from torch import atan, cos, exp, sin


def _rational(terms):
    def model(b, x):
        above = sum(b[i] * x**i for i in range(terms))
        return above / (1 + sum(b[terms + i - 1] * x**i for i in range(1, terms)))

    return model


def _saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def _chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def _gauss(b, x):
    return b[0] * exp(-b[1] * x) + sum(
        b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5)
    )


def _lanczos(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def _enso(b, x):
    waves = ((12, b[1], b[2]), (b[3], b[4], b[5]), (b[6], b[7], b[8]))
    return b[0] + sum(c * cos(2 * pi * x / p) + s * sin(2 * pi * x / p) for p, c, s in waves)


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": _saturation,
    "Chwirut1": _chwirut,
    "Chwirut2": _chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": _enso,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": _gauss,
    "Gauss2": _gauss,
    "Gauss3": _gauss,
    "Hahn1": _rational(4),
    "Kirby2": _rational(3),
    "Lanczos1": _lanczos,
    "Lanczos2": _lanczos,
    "Lanczos3": _lanczos,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": _saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, time, heat: b[0] - b[1] * time * exp(-b[2] * heat),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - atan(b[2] / (x - b[3])) / pi,
    "Thurber": _rational(4),
}


@dataclass
class Start:
    name: str
    values: torch.Tensor
    certified: torch.Tensor
    residuals: object
    deviations: torch.Tensor


def nist_starts(folder):
    for name, model in MODELS.items():
        text = (folder / f"{name}.dat").read_text()
        rows = re.findall(r"^\s*b\d+ =(.*)$", text, re.MULTILINE)
        first, second, certified, deviations = torch.tensor(np.loadtxt(rows)).T
        y, *x = torch.tensor(np.loadtxt(text.splitlines()[60:])).T
        y = y.log() if name == "Nelson" else y
        for number, values in enumerate((first, second), 1):
            yield Start(
                f"{name}/{number}",
                values,
                certified,
                lambda b, f=model, x=x, y=y: f(b, *x) - y,
                deviations,
            )
