"""The drift job finds which layer of a candidate does the damage."""
