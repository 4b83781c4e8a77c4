"""What follows from a forecast: warnings, their fixes, and the words for both."""
