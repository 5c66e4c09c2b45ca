import sys

from capability_runtime.cli import main

if __name__ == "__main__":
    sys.exit(main())
