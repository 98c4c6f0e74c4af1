"""The exceptions that darkcl raises. Commands print their messages without a traceback."""


class DarkclError(Exception):
    """The base class of every error that invalid input or a device failure can cause."""


class UsageError(DarkclError, ValueError):
    """An option or argument has an invalid value. Commands exit with status 2."""


class FormatError(DarkclError):
    """A file is missing, unreadable, or not in the expected format."""


class DamagedVideoError(FormatError):
    """A video was read to its end, but its timeline has gaps that could not be decoded."""


class DeviceError(DarkclError):
    """No device is usable, or the selected device failed."""


class DeviceMemoryError(DeviceError):
    """The required buffers do not fit in the device's memory."""


class WorkGroupSizeError(DeviceError):
    """The device rejected a work-group size that is within its reported maximum."""
