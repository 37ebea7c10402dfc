"""A classifier of points in the plane, with one hidden layer."""

import math
import random
from dataclasses import dataclass

Point = tuple[float, float, int]


@dataclass
class Network:
    hidden: list[list[float]]  # for each unit: its weights for x and y, and its bias
    output: list[float]  # a weight for each unit, then the bias

    @classmethod
    def initial(cls, units: int, rng: random.Random) -> "Network":
        hidden = [[rng.gauss(0, 1) for _ in range(3)] for _ in range(units)]
        return cls(hidden, [rng.gauss(0, 0.1) for _ in range(units + 1)])

    def forward(self, x: float, y: float) -> tuple[list[float], float]:
        """The hidden activations, and the probability of label 1."""
        activations = [math.tanh(a * x + b * y + bias) for a, b, bias in self.hidden] + [1.0]
        logit = sum(w * h for w, h in zip(self.output, activations, strict=True))
        return activations, (1 + math.tanh(logit / 2)) / 2

    def learn(self, point: Point, rate: float) -> None:
        """One step of gradient descent on the cross-entropy."""
        x, y, label = point
        activations, probability = self.forward(x, y)
        step = rate * (probability - label)
        for unit, weights in enumerate(self.hidden):
            slope = step * self.output[unit] * (1 - activations[unit] ** 2)
            for index, value in enumerate((x, y, 1)):
                weights[index] -= slope * value
        self.output = [w - step * h for w, h in zip(self.output, activations, strict=True)]

    def accuracy(self, points: list[Point]) -> float:
        return sum(round(self.forward(x, y)[1]) == label for x, y, label in points) / len(points)
