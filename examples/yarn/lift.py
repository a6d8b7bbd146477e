import sys

speed = float(sys.argv[1])
print(f"{0.036 * speed**2:.0f} kN")
