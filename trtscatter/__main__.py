import sys

from trtscatter.cli.main import main

sys.exit(main())
