"""This package turns a folder of documents into passages. It imports no torch.

Start at `collection`, which reads a corpus and remembers it. On its way it uses, in order:

    files                                      lists the files, and knows their kinds
    plain, markdown, web, word, pdf, records   each read one kind of file as `blocks`, with the help of `tables`
    passages                                   cuts the blocks into passages, and gives each a title
"""
