"""deepspeed launch/finetune.py --deepspeed_config ds_configs/zero3.json [--help]"""

import sys

from dsvideo.cli import main

if __name__ == "__main__":
    sys.exit(main(["finetune", *sys.argv[1:]]))
