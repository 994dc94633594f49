"""This package turns a folder of documents into passages. `files` lists them, and `collection` reads them."""
