"""A drop-in replacement for Darknet's darknet.py: `from darkcl.compat import darknet`.

Entry points: `load_network`, `load_image` and `detect_image`. Public names and keywords are
Darknet's, and docs/guide/migrating.md lists the differences in behavior.
"""

# Older versions of darknet.py re-export all of ctypes, and scripts use these names.
from ctypes import POINTER, c_char_p, c_float, c_int, c_void_p, pointer  # noqa: F401
from types import SimpleNamespace

from darkcl.compat.darknet.boxes import *  # noqa: F403
from darkcl.compat.darknet.images import *  # noqa: F403
from darkcl.compat.darknet.networks import *  # noqa: F403
from darkcl.compat.darknet.networks import network_height, network_width
from darkcl.compat.darknet.results import *  # noqa: F403

FloatPtr, IntPtr = POINTER(c_float), POINTER(c_int)
lib = SimpleNamespace(network_width=network_width, network_height=network_height)
