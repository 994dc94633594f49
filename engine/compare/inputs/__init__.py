"""This package turns a user's text, chats or token ids into the rows that every source is asked for."""
