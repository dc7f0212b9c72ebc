"""Which records, for which rank, on which thread, to which device."""
