"""Finds the layers that default schedules run far below the machine's speed."""
