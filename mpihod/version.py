"""The release number, alone so that the build can read it without importing anything."""

VERSION = "0.4.0"
