"""The .fio file, as docs/format.md specifies it. Frames are the core's; all else is here."""
