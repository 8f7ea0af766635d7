"""Sizes as people read them."""


def format_size(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / 2**power:.1f} {unit}"
    return f"{size} B"
