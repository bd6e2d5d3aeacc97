"""Rebuild the shipped model packages: `python -m training.shipped [--music subject-info.csv] [--marker-hf FILE]`."""

import argparse
import sys
from pathlib import Path

from heartcard_support.errors import InputError
from models_onnx.package import SHIPPED
from training.shipped.rebuild import rebuild

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--music", type=Path, help="MUSIC's subject-info.csv; without it, all but MUSIC's models")
    parser.add_argument(
        "--marker-hf", type=Path, metavar="FILE", help="MARKER-HF's trees; without them, it is left out"
    )
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    try:
        rebuild(arguments.out, arguments.music, arguments.marker_hf)
    except (InputError, OSError) as error:
        sys.exit(str(error))
