"""`maskloop train alss-yolo-seg` as a script, with the same options."""

import sys

from maskloop.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["train", "alss-yolo-seg"]
    main()
