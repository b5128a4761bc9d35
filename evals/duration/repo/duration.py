SECONDS = {"s": 1, "m": 60, "h": 3600}


def parse_duration(text: str) -> int:
    return int(text[:-1]) * SECONDS[text[-1]]
