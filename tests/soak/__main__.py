"""Kill runs at random points and check each resumed result, then cycle the window: `python -m tests.soak`."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from engine.core.folders import HOME_VARIABLE
from gui.system import has_display


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=15, help="runs to stop and resume, of each kind of job")
    parser.add_argument("--cycles", type=int, default=200, help="of the window")
    arguments = parser.parse_args()
    if not has_display():
        os.environ["QT_QPA_PLATFORM"] = "offscreen"
    from PySide6.QtWidgets import QApplication

    from tests.soak import cycles, kills

    with tempfile.TemporaryDirectory() as scratch:
        os.environ[HOME_VARIABLE] = str(Path(scratch, "home"))
        for name in ("kills", "cycles"):
            Path(scratch, name).mkdir()
        if arguments.rounds:
            print(kills.soak(Path(scratch, "kills"), arguments.seed, arguments.rounds, print), flush=True)
        application = QApplication([])
        before, after = cycles.soak(Path(scratch, "cycles"), arguments.seed, arguments.cycles, print)
        application.quit()
    print(f"after {arguments.cycles} cycles: {after}")
    print(f"GREW: {growth}" if (growth := after.growth_since(before)) else "Passed.")
    return int(bool(growth))


if __name__ == "__main__":
    sys.exit(main())
