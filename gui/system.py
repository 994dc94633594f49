"""What Qt needs from the operating system is checked first, because Qt aborts the process without it."""

import ctypes
import os
import sys

# Debian's package for each library that Qt links to.
_ALWAYS = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libglib-2.0.so.0": "libglib2.0-0",
    "libdbus-1.so.3": "libdbus-1-3",
    "libfontconfig.so.1": "libfontconfig1",
    "libfreetype.so.6": "libfreetype6",
    "libX11.so.6": "libx11-6",
    "libxkbcommon.so.0": "libxkbcommon0",
}
_BY_PLATFORM = {
    "xcb": {
        "libxcb-cursor.so.0": "libxcb-cursor0",
        "libxcb-icccm.so.4": "libxcb-icccm4",
        "libxcb-image.so.0": "libxcb-image0",
        "libxcb-keysyms.so.1": "libxcb-keysyms1",
        "libxcb-randr.so.0": "libxcb-randr0",
        "libxcb-render.so.0": "libxcb-render0",
        "libxcb-render-util.so.0": "libxcb-render-util0",
        "libxcb-shape.so.0": "libxcb-shape0",
        "libxcb-shm.so.0": "libxcb-shm0",
        "libxcb-sync.so.1": "libxcb-sync1",
        "libxcb-util.so.1": "libxcb-util1",
        "libxcb-xfixes.so.0": "libxcb-xfixes0",
        "libxcb-xkb.so.1": "libxcb-xkb1",
        "libX11-xcb.so.1": "libx11-xcb1",
        "libxkbcommon-x11.so.0": "libxkbcommon-x11-0",
    },
    "wayland": {"libwayland-client.so.0": "libwayland-client0", "libwayland-cursor.so.0": "libwayland-cursor0"},
}


def has_display() -> bool:
    if not (os.environ.get("QT_QPA_PLATFORM") or "xcb").startswith(("xcb", "wayland")):
        return True  # the user chose a platform that needs no display server
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def missing_libraries_message(platform: str | None = None) -> str:
    """Say what to install before Qt can start on `platform`, which is by default the one that it would choose."""
    if sys.platform != "linux":
        return ""
    platform = (
        platform or os.environ.get("QT_QPA_PLATFORM") or ("wayland" if os.environ.get("WAYLAND_DISPLAY") else "xcb")
    )
    missing = {
        library: package
        for library, package in (_ALWAYS | _BY_PLATFORM.get(platform, {})).items()
        if not _loads(library)
    }
    if not missing:
        return ""
    return (
        f"Qt needs system libraries that are not installed: {', '.join(missing)}. On Debian or Ubuntu, run:\n"
        f"  sudo apt-get install {' '.join(missing.values())} fonts-dejavu-core\n"
        "The commands (see `anchorscope --help`) work without them."
    )


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
