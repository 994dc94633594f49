"""This package holds the charts, tables, forms and text views that more than one panel uses."""
