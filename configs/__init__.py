"""The experiments that `varinf run NAME` knows."""
