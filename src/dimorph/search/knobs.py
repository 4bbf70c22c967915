import json
import os
from typing import Any

K = json.loads(os.environ.get("K", "{}"))
KNOBS = {
    0: 0.2,
    1: 0.22,
    2: 0.6,
    3: 0.76,
    4: 0.9,
    5: 0.18,
    6: 0.4,
    7: 0.35,
    10: 0.45,
    11: 0.3,
    12: 0.55,
    13: 0.8,
    14: 0.5,
    15: 0.1,
    16: 0.0,
    17: 1.0,
    18: 0.0,
    19: 2.5,
    20: 0.5,
    22: 0.25,
    21: 25,
}


def set_knobs(rules: Any) -> None:
    for k in range(32):
        rules["knobs"][0, k] = K.get(str(k), KNOBS.get(k, 0.0))
