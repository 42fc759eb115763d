"""Daily warfarin in many patients at once: the model of Hamberg et al. (Clin Pharmacol Ther 2007;81:529).

It knows nothing of hpcdose, and stands for someone else's simulator in embed_warfarin.py.

The code is written from the model's equations. The parameters are the paper's Tables 2 and 4 as transcribed in ReiL
(Anzabi Zadeh et al., github.com/anzabizadeh/ReiL, MIT licence), and were not taken from the paper itself. The
bioavailability, the baseline INR of 1, the fast chain's rate and the population (Ravvaz et al., 2017) are ReiL's
choices. Run this file to check it against the eleven values that ReiL's tests record.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]

CYP2C9 = ("*1/*1", "*1/*2", "*1/*3", "*2/*2", "*2/*3", "*3/*3")
VKORC1 = ("G/G", "G/A", "A/A")
CYP2C9_SHARES = (0.6739, 0.1486, 0.0925, 0.0651, 0.0197, 0.0002)
VKORC1_SHARES = (0.3837, 0.4418, 0.1745)

# S-warfarin, which is half of a dose, is absorbed into the first of two compartments.
BIOAVAILABILITY, ABSORPTION = 0.9, 2.0  # a share; per hour
CLEARANCE, EXCHANGE = 0.314, 0.131  # L/h; clearance is at 71 years, with *1/*1
CLEARANCE_LOST_BY_CYP2C9 = np.array([0, 0.315, 0.453, 0.722, 0.690, 0.852])
CLEARANCE_LOST_BY_YEAR = 0.0091
CENTRAL_VOLUME, PERIPHERAL_VOLUME = 13.8, 6.59  # L

# It inhibits the making of clotting factors. The INR follows through a fast chain of six stages, and a slow one of one.
EC50_BY_VKORC1, HILL = np.array([4.61, 3.02, 2.20]), 0.424  # mg/L
FAST_TRANSIT, SLOW_TRANSIT = 11.6, 120.0  # hours
INR_RANGE, INR_POWER = 20.0, 3.61

# Between patients, the variances of the logarithms of: clearance, both volumes, both transit times, and the EC50.
VARIANCES = np.array([0.310, 0.262, 0.991, 0.141, 1.020, 0.409])
# Within a patient, the deviations of log-normal noise in each hour's concentration, and in each reading.
CONCENTRATION_NOISE, INR_NOISE = 0.301, 0.0325


class People(NamedTuple):
    """Ages in years, and each genotype's place in `CYP2C9` and `VKORC1`."""

    age: Floats
    cyp2c9: NDArray[np.int64]
    vkorc1: NDArray[np.int64]


def population(size: int, rng: np.random.Generator) -> People:
    mean, deviation = 67.3, 13.43
    age = stats.truncnorm.rvs(
        (18 - mean) / deviation, (100 - mean) / deviation, mean, deviation, size, random_state=rng
    )
    return People(age, rng.choice(6, size, p=CYP2C9_SHARES), rng.choice(3, size, p=VKORC1_SHARES))


class Hamberg:
    """The bodies of some people, none of whom has yet had warfarin.

    Args:
        people: Who they are.
        rng: Draws their own parameters and the noise. Without it they are typical, and have no noise.
        narrow: Whether to keep each own parameter within its quartiles, as ReiL's benchmark does.
    """

    def __init__(self, people: People, rng: np.random.Generator | None = None, *, narrow: bool = False) -> None:
        self.rng, self.size = rng, len(people.age)
        edge, shape = stats.norm.ppf(0.75) if narrow else np.inf, (len(VARIANCES), self.size)
        normals = np.zeros(shape) if rng is None else stats.truncnorm.rvs(-edge, edge, size=shape, random_state=rng)
        clearance, central, peripheral, fast, slow, ec50 = np.exp(np.sqrt(VARIANCES)[:, None] * normals)
        clearance *= CLEARANCE * (1 - CLEARANCE_LOST_BY_CYP2C9[people.cyp2c9])
        clearance *= 1 - CLEARANCE_LOST_BY_YEAR * (people.age - 71)
        central *= CENTRAL_VOLUME
        peripheral *= PERIPHERAL_VOLUME

        # The concentration is a sum of three terms, each of which rises with a dose and then decays at its own rate.
        k10, k12, k21 = clearance / central, EXCHANGE / central, EXCHANGE / peripheral
        total = k10 + k12 + k21
        root = np.sqrt(total**2 - 4 * k10 * k21)
        rates = np.stack([(total + root) / 2, (total - root) / 2, np.full(self.size, ABSORPTION)])
        gaps = (np.roll(rates, 1, axis=0) - rates) * (np.roll(rates, 2, axis=0) - rates)
        self.rise = ABSORPTION * BIOAVAILABILITY / 2 / central * (k21 - rates) / gaps
        self.decay, self.terms = np.exp(-rates), np.zeros_like(rates)

        self.ec50 = EC50_BY_VKORC1[people.vkorc1] * ec50
        self.fast_rate, self.slow_rate = 6 / (FAST_TRANSIT * fast), 1 / (SLOW_TRANSIT * slow)
        self.fast, self.slow = np.ones((7, self.size)), np.ones(self.size)  # fast[0] is the synthesis that feeds both

    def day(self, doses: Floats) -> Floats:
        """Give each person their dose in mg, and return the INR that is measured 24 hours later."""
        self.terms += self.rise * doses
        steps = int(np.ceil(self.fast_rate.max()))  # Euler steps in an hour: enough to keep the chain from 0 to 1
        for _ in range(24):
            concentration = np.maximum(self.terms.sum(axis=0), 0) * self._noise(CONCENTRATION_NOISE)
            self.fast[0] = 1 / (1 + (concentration / self.ec50) ** HILL)
            for _ in range(steps):
                self.fast[1:] += self.fast_rate / steps * (self.fast[:-1] - self.fast[1:])
            self.slow += self.slow_rate * (self.fast[0] - self.slow)
            self.terms *= self.decay
        inr = 1 + INR_RANGE * np.maximum(1 - self.fast[-1] * self.slow, 0) ** INR_POWER
        return inr * self._noise(INR_NOISE)

    def _noise(self, deviation: float) -> Floats:
        return np.ones(self.size) if self.rng is None else self.rng.lognormal(0, deviation, self.size)


def check() -> None:
    """The INR after 60 days on 10 mg, against ReiL's replica of the paper's Figure 3."""
    people = People(
        age=np.array([50, 50, 50, 50, 50, 50, 50, 50, 70, 90, 50.0]),
        cyp2c9=np.array([0, 1, 2, 3, 4, 5, 0, 0, 0, 0, 2]),
        vkorc1=np.array([0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 1]),
    )
    recorded = [2.41, 3.00, 3.42, 5.03, 4.73, 6.90, 3.05, 3.66, 2.65, 2.97, 4.35]
    bodies = Hamberg(people)
    inrs = [bodies.day(np.full(bodies.size, 10.0)) for _ in range(60)]
    np.testing.assert_allclose(inrs[-1], recorded, atol=0.01)
    print("All eleven INRs are within 0.01 of ReiL's.")


if __name__ == "__main__":
    check()
