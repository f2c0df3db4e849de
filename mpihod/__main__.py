import sys

from mpihod.cli import main

sys.exit(main())
