"""Everything that is known about the formats of earlier releases."""
