"""`maskloop train improved-yolo11n-seg` as a script, with the same options."""

import sys

from maskloop.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "improved-yolo11n-seg"]
    main()
