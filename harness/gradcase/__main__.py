import sys

from gradcase.cli import main

sys.exit(main())
