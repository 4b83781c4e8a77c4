"""A machine as a forecast sees it: its cards, their room and their speeds."""
