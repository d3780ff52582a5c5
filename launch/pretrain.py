"""deepspeed launch/pretrain.py --deepspeed_config ds_configs/zero3.json [--help]"""

import sys

from dsvideo.cli import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
