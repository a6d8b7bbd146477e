import sys

from ebbtide.evaluator.loop import main

if __name__ == "__main__":
    sys.exit(main())
