import sys

from c10d_cts.cli import main

if __name__ == "__main__":
    sys.exit(main())
