"""`maskloop train improved-deeplabv3plus` as a script, with the same options."""

import sys

from maskloop.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "improved-deeplabv3plus"]
    main()
