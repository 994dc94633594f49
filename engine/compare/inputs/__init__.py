"""From a user's text, chats or token ids to the rows that every source is asked for."""
