"""``python -m wilks`` is the ``wilks`` command."""

import sys

from wilks.cli import main

if __name__ == "__main__":
    sys.exit(main())
