"""Tables go to standard output, and progress to standard error."""

import sys


def table(title, *headings):
    if title:
        print(f"\n{title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def progress(text):
    print(text, file=sys.stderr, flush=True)
