"""Reading single options of a command line, before the parser sees it."""

from collections.abc import Iterator, Sequence


def take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values given to an option, and the other arguments."""
    values, others = [], []
    for option, text in split_options(arguments):
        if option in names and text is not None:
            values.append(text)
        else:
            others.append(option if text is None else f"{option}={text}")
    return values, others


def split_options(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """`--a 1 --b=2 --c` gives (`--a`, `1`), (`--b`, `2`) and (`--c`, None)."""
    waiting = list(arguments)
    while waiting:
        option, equals, text = waiting.pop(0).partition("=")
        if equals:
            yield option, text
        elif option.startswith("-") and waiting and not waiting[0].startswith("--"):
            yield option, waiting.pop(0)
        else:
            yield option, None
