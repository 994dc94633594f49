"""This package saves and reopens runs, and makes reports from them."""
