import sys

from survbind.cli.main import main

sys.exit(main())
