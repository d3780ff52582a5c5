"""deepspeed launch/evaluate.py --weights RUN --data_path DATA"""

import sys

from dsvideo.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
