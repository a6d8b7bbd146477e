"""Prints a wing's lift at a speed: python solve.py METRES_PER_SECOND"""

import os
import sys
from pathlib import Path

if Path("no-licence").exists():
    sys.exit("the licence server is down")
speed, density, area, coefficient = float(sys.argv[1]), 1.2, 120, 0.5
lift = density * speed**2 / 2 * area * coefficient
print(f"{lift / 1000:.0f} kN, on attempt {os.environ.get('EBBTIDE_ATTEMPT', 1)}")
